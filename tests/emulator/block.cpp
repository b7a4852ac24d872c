/* This file and fiber.cpp are built without ThreadSanitizer, so that it sees only the kernels. They
 * avoid the standard library's templates, for which the linker could pick an instrumented copy. */
#include "emulator/block.h"

#include <xmmintrin.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "emulator/fiber.h"

namespace emulator {

thread_place current;

namespace {

enum class state { ready, at_barrier, at_shuffle, ended };

struct thread {
    fiber context;
    state now;
    int barrier_line;
    unsigned mask;
    unsigned source_lane;
    uint64_t offered;
    uint64_t received;
};

thread threads[most_block_threads];
fiber scheduler;

void (*kernel)(const void *);
const void *kernel_argument;

/* The only orderings that CUDA promises: launch, barriers and completion. A shuffle orders no
 * memory. Barriers alternate between two tokens, as a fast thread may be at the next one already.
 */
char block_start, block_end, barrier_tokens[2];
unsigned barriers_passed;
bool any_vote;

uint64_t next_random() {
    static uint64_t value = 0;
    if (value == 0) {
        const char *seed = getenv("TBE_EMULATOR_SEED");
        value = 2 * (seed ? strtoull(seed, nullptr, 10) : 0) + 1;
    }
    value *= 0xd1342543de82ef95U;
    return value >> 32;
}

/* A random walk through [0, count): any start, and any step that shares no factor with count. */
struct random_order {
    uint64_t count, index, step;

    explicit random_order(uint64_t size) : count(size), index(next_random() % size) {
        for (uint64_t divisor = 0; divisor != 1;) {
            step = 1 + next_random() % count;
            divisor = count;
            for (uint64_t rest = step; rest != 0;) {
                const uint64_t next = divisor % rest;
                divisor = rest;
                rest = next;
            }
        }
    }

    unsigned next() {
        index += step;
        index -= index >= count ? count : 0;
        return static_cast<unsigned>(index);
    }
};

thread &running() { return threads[current.thread.x]; }

void pause(state why) {
    running().now = why;
    switch_fiber(running().context, scheduler);
}

void run_thread_after_thread() {
    while (true) {
        acquire(block_start);
        kernel(kernel_argument);
        release(block_end);
        pause(state::ended);
    }
}

/* Completes the shuffle that a thread waits in, if all the lanes of its mask have come. */
bool complete_shuffle(unsigned index) {
    const unsigned mask = threads[index].mask;
    const unsigned first = index / warp_lanes * warp_lanes;
    for (unsigned lane = 0; lane < warp_lanes; lane++) {
        const thread &other = threads[first + lane];
        if ((mask >> lane & 1) == 0) {
            continue;
        }
        if (first + lane >= current.block_size.x || other.now == state::ended) {
            fail("a shuffle's mask 0x%08x names lane %u, which has exited", mask, lane);
        }
        if (other.now != state::at_shuffle || other.mask != mask) {
            return false;
        }
    }
    for (unsigned lane = 0; lane < warp_lanes; lane++) {
        thread &other = threads[first + lane];
        if ((mask >> lane & 1) != 0) {
            other.received = threads[first + other.source_lane].offered;
            other.now = state::ready;
        }
    }
    return true;
}

void complete_barrier() {
    any_vote = false;
    for (unsigned i = 0; i < current.block_size.x; i++) {
        if (threads[i].now == state::at_shuffle) {
            fail("the lanes of a shuffle's mask 0x%08x never all reach it", threads[i].mask);
        }
        if (threads[i].now != state::at_barrier ||
            threads[i].barrier_line != threads[0].barrier_line) {
            fail("some of a block's threads never reach a barrier that others wait at");
        }
        any_vote |= threads[i].offered != 0;
        threads[i].now = state::ready;
    }
    barriers_passed++;
}

void run_block() {
    const unsigned size = current.block_size.x;
    release(block_start);
    for (unsigned i = 0; i < size; i++) {
        threads[i].now = state::ready;
    }
    for (unsigned ended = 0; ended < size;) {
        random_order order(size);
        for (unsigned i = 0; i < size; i++) {
            current.thread.x = order.next();
            if (running().now == state::ready) {
                switch_fiber(scheduler, running().context);
                ended += running().now == state::ended;
            }
        }
        bool has_moved = false;
        for (unsigned i = 0; i < size; i++) {
            has_moved |= threads[i].now == state::at_shuffle && complete_shuffle(i);
        }
        if (!has_moved && ended < size) {
            complete_barrier();
        }
    }
    acquire(block_end);
}

} // namespace

void run_grid(unsigned blocks, unsigned block_size, void (*body)(const void *),
              const void *argument) {
    for (unsigned i = 0; i < block_size; i++) {
        if (!threads[i].context.stack) {
            threads[i].context = make_fiber(run_thread_after_thread);
        }
    }
    scheduler = calling_thread();
    kernel = body;
    kernel_argument = argument;
    current = {{0, 0, 0}, {0, 0, 0}, {block_size, 1, 1}, {blocks, 1, 1}};
    /* A GPU knows nothing of the host thread's rounding and flush-to-zero modes. */
    const unsigned host_mode = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK);
    random_order order(blocks);
    for (unsigned i = 0; i < blocks; i++) {
        current.block.x = order.next();
        run_block();
    }
    _mm_setcsr(host_mode);
}

bool meet_block(bool vote, int line) {
    char &token = barrier_tokens[barriers_passed % 2];
    running().barrier_line = line;
    running().offered = vote;
    release(token);
    pause(state::at_barrier);
    acquire(token);
    return any_vote;
}

uint64_t shuffle(unsigned mask, uint64_t value, unsigned source_lane) {
    const unsigned lane = current.thread.x % warp_lanes;
    if ((mask >> lane & 1) == 0 || source_lane >= warp_lanes || (mask >> source_lane & 1) == 0) {
        fail("a shuffle's mask 0x%08x leaves out lane %u or its source, lane %u", mask, lane,
             source_lane);
    }
    running().mask = mask;
    running().source_lane = source_lane;
    running().offered = value;
    pause(state::at_shuffle);
    return running().received;
}

void fail(const char *format, ...) { /* NOLINT(cert-dcl50-cpp): the compiler checks the format */
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("CUDA emulator: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    abort();
}

} // namespace emulator
