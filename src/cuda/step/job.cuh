/* What the kernels of an optimizer step share. A group of lanes takes an item, four columns to a
 * lane. Only the device knows how many items there are, so groups stride over them.
 *
 * The kernels are written once over a Gradient, which is stored (step.cu) or is summed where it is
 * needed (fused/summed_gradient.cuh). It has:
 *
 *   blocks                     its kernels' budget of registers: see resident_blocks()
 *   most_items                 a bound that the host knows
 *   needs_check(job)           false if every value is known to be usable
 *   for_each_item(job, visit)  calls visit(table, item, load) in every lane of the item's group,
 *                              where load(first column, number of columns) gives its values */
#ifndef TBE_CUDA_STEP_JOB_CUH
#define TBE_CUDA_STEP_JOB_CUH

#include "cuda/device/search.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {

constexpr int step_columns = lane_columns(TBE_FP32);
using step_floats = floats<step_columns>;

constexpr unsigned long long no_fault = ~0ULL;

/* In the caller's workspace, with all bits set at first. */
struct step_gate {
    unsigned long long bad_settings; /* the lowest table, or no_fault */
    unsigned long long bad_start;
    unsigned long long bad_item;
    tbe_rule rule; /* with the first table's rates */
    unsigned is_open;
};

struct step_job {
    tbe_update update;
    step_gate *gate;
    tbe_fault_record *record;
    int lanes; /* in a group: a power of two, and at most a warp */
};

template <class Gradient> struct gradient_job {
    step_job step;
    Gradient gradient;
};

/* A group covers the widest row, or is a warp. */
inline int group_lanes(const tbe_layout &layout) {
    int lanes = 1;
    while (lanes < tbe_min(row_lanes(layout.widest, TBE_FP32), warp_lanes)) {
        lanes *= 2;
    }
    return lanes;
}

inline step_job make_step_job(const tbe_call &call, const tbe_update &update, step_gate *gate) {
    step_job job = {update, gate, call.record, group_lanes(*call.layout)};
    job.update.tables = call.layout->resident->tables;
    return job;
}

template <class Gradient>
int64_t striding_threads(const tbe_call &call, const gradient_job<Gradient> &job) {
    const int lanes = job.step.lanes;
    return tbe_min(job.gradient.most_items, 8 * call.layout->resident->filling_threads / lanes) *
           lanes;
}

TBE_DEVICE int table_holding(const tbe_update &update, int64_t item) {
    return last_where(0, static_cast<int>(update.num_tables),
                      [&](int table) { return tbe_first_item(&update, table) <= item; });
}

TBE_DEVICE int first_column(int lanes) {
    return static_cast<int>(threadIdx.x) % lanes * step_columns;
}

/* Calls visit(index) in every lane of the index's group, for each index below `count`. */
template <class Visit> TBE_DEVICE void for_each_index(int lanes, int64_t count, Visit visit) {
    const int64_t groups = thread_count() / lanes;
    for (int64_t index = thread_index() / lanes; index < count; index += groups) {
        visit(index);
    }
}

/* Calls visit(first column, number of columns) for this lane's share of a row. */
template <class Visit> TBE_DEVICE void for_each_vector(int lanes, int64_t width, Visit visit) {
    for (int64_t column = first_column(lanes); column < width;
         column += static_cast<int64_t>(lanes) * step_columns) {
        visit(column, static_cast<int>(tbe_min(width - column, step_columns)));
    }
}

/* The missing columns read as +0. */
TBE_DEVICE step_floats load_columns(const void *row, tbe_dtype dtype, int64_t column, int columns) {
    const char *source = static_cast<const char *>(row) + column * float_bytes(dtype);
    return unpack<step_columns>(load_packed<step_columns>(source, bytes_of(columns, dtype)), dtype);
}

} // namespace tbe_cuda

#endif
