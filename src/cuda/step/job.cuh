/* What the kernels of an optimizer step share. A group of lanes takes an item, four columns to a
 * lane. Only the device knows how many items a sparse gradient has, so groups stride over them. */
#ifndef TBE_CUDA_STEP_JOB_CUH
#define TBE_CUDA_STEP_JOB_CUH

#include "cuda/device/search.cuh"
#include "cuda/host/launch.cuh"

namespace tbe_cuda {

constexpr int step_columns = lane_columns(TBE_FP32);
using step_floats = floats<step_columns>;

constexpr unsigned long long no_fault = ~0ULL;

/* In the caller's workspace, with all bits set at first. */
struct step_gate {
    unsigned long long bad_start; /* the lowest, or no_fault */
    unsigned long long bad_item;
    tbe_rule rule;
    unsigned is_open;
};

struct step_job {
    tbe_update update;
    step_gate *gate;
    tbe_fault_record *record;
    int lanes; /* in a group: a power of two, and at most a warp */
};

TBE_DEVICE int table_holding(const tbe_update &update, int64_t item) {
    return last_where(0, static_cast<int>(update.num_tables),
                      [&](int table) { return tbe_first_item(&update, table) <= item; });
}

TBE_DEVICE int first_column(const step_job &job) {
    return static_cast<int>(threadIdx.x) % job.lanes * step_columns;
}

/* Calls visit(table, item) in every lane of the item's group. */
template <class Visit> TBE_DEVICE void for_each_item(const step_job &job, Visit visit) {
    const int64_t count = tbe_first_item(&job.update, job.update.num_tables);
    const int64_t groups = thread_count() / job.lanes;
    for (int64_t item = thread_index() / job.lanes; item < count; item += groups) {
        visit(table_holding(job.update, item), item);
    }
}

/* Calls visit(first column, number of columns) for this lane's share of a row. */
template <class Visit>
TBE_DEVICE void for_each_vector(const step_job &job, int64_t width, Visit visit) {
    for (int64_t column = first_column(job); column < width;
         column += static_cast<int64_t>(job.lanes) * step_columns) {
        visit(column, static_cast<int>(tbe_min(width - column, step_columns)));
    }
}

/* The missing columns read as +0. */
TBE_DEVICE step_floats load_columns(const void *row, tbe_dtype dtype, int64_t column, int columns) {
    const char *source = static_cast<const char *>(row) + column * tbe_dtype_bytes(dtype);
    return unpack<step_columns>(load_packed<step_columns>(source, bytes_of(columns, dtype)), dtype);
}

/* Checks the gradient, and opens or shuts the gate. If it opens, it counts the step. */
tbe_status check_step(const tbe_call &call, const step_job &job, int64_t threads);

} // namespace tbe_cuda

#endif
