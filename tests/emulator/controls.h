/* What tests can ask of the emulator and could not ask of a GPU. */
#ifndef TESTS_EMULATOR_CONTROLS_H
#define TESTS_EMULATOR_CONTROLS_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Few multiprocessors, so that small problems reach what large ones do on a GPU. */
enum { EMULATED_GPUS = 2, EMULATED_MULTIPROCESSORS = 2 };

/* Restarts the count of runtime calls, and makes the one with this index fail; -1 is none. */
void emulator_fail_call(int64_t index, cudaError_t error);
int64_t emulator_calls_seen(void);

int64_t emulator_live_allocations(void);

/* Over all streams: what is queued and has not run. */
int64_t emulator_queued_work(void);

/* The thread blocks of the latest launch. */
int64_t emulator_latest_blocks(void);

/* Whether kernels can use ordinary host memory, as on Grace Hopper. */
void emulator_reach_host_memory(bool is_reachable);

/* From now on all host memory counts as managed, and work runs as it is queued. That lets CPU
 * tensors stand in for CUDA ones. The prefix exports it from the shared library. */
void tbe_emulator_share_host_memory(void);

/* From now on a launch runs nothing, which leaves only the host's share of a call to time. */
void tbe_emulator_drop_kernels(void);

#ifdef __cplusplus
}
#endif

#endif
