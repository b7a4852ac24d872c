/* What the kernels of an optimizer step share. A thread block takes a tile of the gradient's slots.
 * A thread to a slot first finds out all about the row there, so that those dependent loads go side
 * by side. The block's lane groups then share the rows. Only the device knows how many slots there
 * are, so blocks stride over them.
 *
 * The kernels are written once over a Gradient, which is stored (step.cu) or is summed where it is
 * needed (fused/summed_gradient.cuh). It has:
 *
 *   blocks                          its kernels' budget of registers: see resident_blocks()
 *   most_slots, count_slots(job)    a bound that the host knows, and the number itself
 *   needs_check(job)                false if every value is known to be usable
 *   staged, source                  what it keeps in shared memory for a tile, and for a row
 *   stage(job, slots, staged, add)  every thread calls it, and it calls add(table, item, source,
 *                                   is_aligned) if the thread's slot has a row
 *   read(job, staged, source, share)  a lane's values of that row */
#ifndef TBE_CUDA_STEP_JOB_CUH
#define TBE_CUDA_STEP_JOB_CUH

#include "cuda/device/search.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"
#include "cuda/step/shares.cuh"

namespace tbe_cuda {

/* The lowest index that any thread has noted. It starts as zeros, and so keeps the complement. */
struct lowest_index {
    unsigned long long complement;

    TBE_DEVICE void note(int64_t index) {
        atomicMax(&complement, ~static_cast<unsigned long long>(index));
    }
    TBE_DEVICE bool is_set() const { return complement != 0; }
    TBE_DEVICE int64_t get() const { return static_cast<int64_t>(~complement); }
};

/* In the caller's workspace, and zero at first. */
struct step_gate {
    lowest_index bad_settings; /* a table */
    lowest_index bad_start;
    lowest_index bad_item;
    tbe_rule rule; /* with the first table's rates */
    unsigned is_open;
};

struct step_job {
    tbe_update update;
    step_gate *gate;
    tbe_fault_record *record;
};

template <class Gradient> struct gradient_job {
    step_job step;
    Gradient gradient;
    int resident_blocks; /* of the whole GPU */

    /* Few slots get smaller tiles, down to a row for each group, so that they fill the GPU. */
    __host__ TBE_DEVICE int tile_slots(int64_t slots) const {
        constexpr int groups = block_threads / most_step_lanes;
        const auto one_wave =
            static_cast<int>(tbe_min(slots, int64_t{resident_blocks} * block_threads));
        return (one_wave - 1) / (resident_blocks * groups) * groups + groups;
    }

    /* For a launch of at most so many times the blocks that run at once. */
    int64_t threads(int64_t waves) const {
        const int64_t slots = gradient.most_slots;
        return tbe_min(tbe_ceil_div(slots, tile_slots(slots)), waves * resident_blocks) *
               block_threads;
    }
};

/* Enough that blocks which finish early leave little of the GPU idle. */
constexpr int64_t step_waves = 16;

template <class Gradient>
gradient_job<Gradient> make_step_job(const tbe_call &call, const tbe_update &update,
                                     step_gate *gate, const Gradient &gradient) {
    const tbe_resident &resident = *call.layout->resident;
    step_job step = {update, gate, call.record};
    step.update.tables = resident.tables;
    const auto multiprocessors = static_cast<int>(resident.filling_threads / filling_threads);
    return {step, gradient, multiprocessors * Gradient::blocks};
}

TBE_DEVICE int table_holding(const tbe_update &update, int64_t item) {
    return last_where(0, static_cast<int>(update.num_tables),
                      [&](int table) { return tbe_first_item(&update, table) <= item; });
}

struct slot_range {
    int64_t first;
    int count;
};

/* Every thread of the kernel calls it. describe(table, item, row) fills in a Row, which has a
 * `width` and `is_aligned`, or returns false to leave it out. Each lane of its group then calls
 * visit(group, row, read), where read(share) gives the gradient's values. */
template <class Row, int MostVectors, class Gradient, class Describe, class Visit>
TBE_DEVICE void for_each_row(const gradient_job<Gradient> &whole, Describe describe, Visit visit) {
    struct listed_row : Row {
        typename Gradient::source source;
    };
    __shared__ row_list<listed_row> list;
    __shared__ typename Gradient::staged staged;
    const Gradient &gradient = whole.gradient;
    const int64_t slots = gradient.count_slots(whole.step);
    const int tile_slots = whole.tile_slots(slots);
    TBE_KEEP_LOOP
    for (int64_t first = int64_t{blockIdx.x} * tile_slots; first < slots;
         first += int64_t{gridDim.x} * tile_slots) {
        if (threadIdx.x == 0) {
            list.clear();
        }
        __syncthreads();
        gradient.stage(whole.step, {first, static_cast<int>(tbe_min(slots - first, tile_slots))},
                       staged, [&](int table, int64_t item, auto source, bool source_is_aligned) {
                           listed_row row;
                           row.source = source;
                           if (describe(table, item, row)) {
                               list.append(row, row.is_aligned && source_is_aligned);
                           }
                       });
        __syncthreads();
        list.template share_out<MostVectors>([&](auto group, const listed_row &row) {
            visit(group, row, [&](const auto &share) {
                return gradient.read(whole.step, staged, row.source, share);
            });
        });
        __syncthreads();
    }
}

/* For a kernel that reads the gradient and nothing else. */
struct gradient_row {
    static constexpr bool is_aligned = true;

    int64_t item;
    int width;
};

} // namespace tbe_cuda

#endif
