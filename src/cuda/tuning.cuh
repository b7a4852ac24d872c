/* The constants that the GPU check sweeps. None of them changes a result. */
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
#ifndef TBE_BACKWARD_LOADS
#define TBE_BACKWARD_LOADS 8
#endif

/* Registers per thread. Left alone, the compiler may spill to reach an occupancy of its own choice.
 */
#ifndef TBE_FORWARD_REGISTERS
#define TBE_FORWARD_REGISTERS 64
#endif
#ifndef TBE_BACKWARD_REGISTERS
#define TBE_BACKWARD_REGISTERS 96
#endif

/* Up to this many ids, backward sorts in two launches of its own, and not in CUB's 6 to 12 stream
 * operations. Its own sort's work grows with the square of the ids in one table. */
#ifndef TBE_SMALL_SORT_IDS
#define TBE_SMALL_SORT_IDS 65536
#endif

/* A longer chunk of a row's gradient would keep one lane group busy while the others idle, so they
 * all load for it. At 256 they never do. */
#ifndef TBE_UNSHARED_TERMS
#define TBE_UNSHARED_TERMS 64
#endif

namespace tbe_cuda {

constexpr int block_threads = TBE_BLOCK_THREADS;
constexpr int forward_loads = TBE_FORWARD_LOADS;
constexpr int backward_loads = TBE_BACKWARD_LOADS;
constexpr int small_sort_ids = TBE_SMALL_SORT_IDS;
constexpr int most_unshared_terms = TBE_UNSHARED_TERMS;

/* A budget of registers as __launch_bounds__ takes it: blocks in a multiprocessor's 65,536. */
constexpr int resident_blocks(int registers) { return 65536 / registers / block_threads; }

constexpr int forward_blocks = resident_blocks(TBE_FORWARD_REGISTERS);
constexpr int backward_blocks = resident_blocks(TBE_BACKWARD_REGISTERS);

/* Max pooling keeps a position beside each value, and its gradient some bits beside each load. */
constexpr int maxima_blocks = resident_blocks(TBE_FORWARD_REGISTERS + 32);
constexpr int max_backward_blocks = resident_blocks(TBE_BACKWARD_REGISTERS + 32);

/* Threads per multiprocessor at which a launch counts as filling the GPU: as many as fit at 64
 * registers each. */
constexpr int filling_threads = 1024;

static_assert(block_threads == 64 || block_threads == 128 || block_threads == 256,
              "a power of two, with room to stage");
static_assert(forward_loads == 2 || forward_loads == 4 || forward_loads == 8,
              "they divide a lane group's staged ids");
static_assert(backward_loads >= 1 && backward_loads <= 16, "a bit each in a mask");

} // namespace tbe_cuda

#endif
