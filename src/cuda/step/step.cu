/* A step on a gradient that lies in memory, dense or sparse. */
#include "cuda/operations.cuh"
#include "cuda/step/update.cuh"

namespace tbe_cuda {
namespace {

struct stored_gradient {
    [[maybe_unused]] static constexpr int blocks = backward_blocks; /* the emulator ignores it */

    int64_t most_items;

    TBE_DEVICE bool needs_check(const step_job & /*job*/) const { return true; }

    template <class Visit> TBE_DEVICE void for_each_item(const step_job &job, Visit visit) const {
        const tbe_update &update = job.update;
        for_each_index(job.lanes, tbe_first_item(&update, update.num_tables), [&](int64_t item) {
            const int table = table_holding(update, item);
            const char *values = tbe_item_gradient(&update, table, item);
            visit(table, item, [&](int64_t column, int columns) {
                return load_columns(values, update.gradient_dtype, column, columns);
            });
        });
    }
};

} // namespace

tbe_status step(const tbe_call &call, const tbe_update &update) {
    /* The smallest workspace has 256 bytes and more. */
    static_assert(sizeof(step_gate) + alignof(step_gate) <= 256);
    char *space = static_cast<char *>(call.workspace.data);
    space += (0 - reinterpret_cast<uintptr_t>(space)) % alignof(step_gate);
    const gradient_job<stored_gradient> job = {
        make_step_job(call, update, reinterpret_cast<step_gate *>(space)), {update.most_items}};
    return check_and_update(call, job);
}

} // namespace tbe_cuda
