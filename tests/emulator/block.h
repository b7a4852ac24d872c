/* Runs a grid. Blocks go one at a time, and each of a block's threads is a fiber that runs until it
 * ends or has to meet others. Both orders are shuffled, from TBE_EMULATOR_SEED. */
#ifndef TESTS_EMULATOR_BLOCK_H
#define TESTS_EMULATOR_BLOCK_H

#include <cstdint>

#include <vector_types.h>

namespace emulator {

constexpr unsigned warp_lanes = 32;
constexpr unsigned most_block_threads = 1024;

struct thread_place {
    uint3 thread;
    uint3 block;
    uint3 block_size;
    uint3 grid_size;
};

void run_grid(unsigned blocks, unsigned block_size, void (*body)(const void *),
              const void *argument);

/* For the running thread. */
extern thread_place current;
bool meet_block(bool vote, int line); /* returns whether any thread voted */
uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane);

/* Ends the process, for what would be undefined on a GPU. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

} // namespace emulator

#endif
