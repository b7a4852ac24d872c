/* The constants that `make gpu-check` sweeps. None of them changes a result. */
#ifndef TBE_CUDA_TUNING_CUH
#define TBE_CUDA_TUNING_CUH

/* A block lasts as long as its longest bag or hottest row, so small ones idle fewer lanes. */
#ifndef TBE_BLOCK_THREADS
#define TBE_BLOCK_THREADS 128
#endif

/* 16-byte loads that a lane issues before it uses one. To cover its latency, an H100's memory needs
 * a few tens of KiB in flight per multiprocessor; each load costs registers, and so resident warps.
 */
#ifndef TBE_FORWARD_LOADS
#define TBE_FORWARD_LOADS 8
#endif

/* Likewise in backward, where a hot row's chunk keeps just one lane group of a block busy. */
#ifndef TBE_BACKWARD_LOADS
#define TBE_BACKWARD_LOADS 8
#endif

/* Registers per thread. Left alone, the compiler may spill to reach an occupancy of its own choice.
 */
#ifndef TBE_FORWARD_REGISTERS
#define TBE_FORWARD_REGISTERS 128
#endif
#ifndef TBE_BACKWARD_REGISTERS
#define TBE_BACKWARD_REGISTERS 96
#endif

namespace tbe_cuda {

constexpr int block_threads = TBE_BLOCK_THREADS;
constexpr int forward_loads = TBE_FORWARD_LOADS;
constexpr int backward_loads = TBE_BACKWARD_LOADS;

/* The same budgets as __launch_bounds__ takes them: blocks in a multiprocessor's 65,536 registers.
 */
constexpr int forward_blocks = 65536 / TBE_FORWARD_REGISTERS / block_threads;
constexpr int backward_blocks = 65536 / TBE_BACKWARD_REGISTERS / block_threads;

/* Threads per multiprocessor at which a launch counts as filling the GPU. */
constexpr int filling_threads = 1024;

static_assert(block_threads % 32 == 0 && block_threads <= 512, "whole warps, and room to stage");
static_assert(forward_loads >= 1 && forward_loads <= 16, "a bit each in a mask");
static_assert(backward_loads >= 1 && backward_loads <= 16, "a bit each in a mask");

} // namespace tbe_cuda

#endif
