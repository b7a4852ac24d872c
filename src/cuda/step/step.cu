/* A step on a gradient that lies in memory, dense or sparse. */
#include "cuda/operations.cuh"
#include "cuda/step/update.cuh"

namespace tbe_cuda {
namespace {

struct stored_gradient {
    static constexpr int blocks = backward_blocks;

    struct staged {};
    using source = const char *;

    int64_t most_slots; /* a slot is an item */

    TBE_DEVICE int64_t count_slots(const step_job &job) const {
        return tbe_first_item(&job.update, job.update.num_tables);
    }

    TBE_DEVICE bool needs_check(const step_job & /*job*/) const { return true; }

    template <class Add>
    TBE_DEVICE void stage(const step_job &job, slot_range slots, staged & /*tile*/, Add add) const {
        if (static_cast<int>(threadIdx.x) < slots.count) {
            const int64_t item = slots.first + threadIdx.x;
            const int table = table_holding(job.update, item);
            const char *values = tbe_item_gradient(&job.update, table, item);
            add(table, item, values, is_aligned(values, job.update.gradient_dtype));
        }
    }

    template <class Share>
    TBE_DEVICE auto read(const step_job &job, const staged & /*tile*/, source values,
                         const Share &share) const {
        return share.read(values, job.update.gradient_dtype);
    }
};

} // namespace

tbe_status step(const tbe_call &call, const tbe_update &update) {
    /* The smallest workspace has 256 bytes and more. */
    static_assert(sizeof(step_gate) + alignof(step_gate) <= 256);
    char *space = static_cast<char *>(call.workspace.data);
    space += (0 - reinterpret_cast<uintptr_t>(space)) % alignof(step_gate);
    TBE_TRY(check(cudaMemsetAsync(space, 0, sizeof(step_gate), stream_of(call)),
                  "clear the workspace"));
    return check_and_update(call, make_step_job(call, update, reinterpret_cast<step_gate *>(space),
                                                stored_gradient{update.most_items}));
}

} // namespace tbe_cuda
