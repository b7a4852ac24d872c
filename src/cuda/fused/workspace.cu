#include "cuda/fused/workspace.cuh"

#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

tbe_status carve_fused(const tbe_layout &layout, int64_t num_ids, int64_t num_bags, carver &memory,
                       fused_workspace &space) {
    space.header = memory.take<fused_header>(1);
    TBE_TRY(carve(layout, num_ids, num_bags, memory, space.list));
    space.list.terms = memory.take<resolved_term>(num_ids);
    space.run_sums = memory.take<float>(num_ids / most_short_terms * space.list.slot_floats);
    return TBE_OK;
}

} // namespace

tbe_status fused_workspace_bytes(const tbe_layout &layout, int64_t num_ids, int64_t num_bags,
                                 int64_t *bytes) {
    carver counter;
    fused_workspace space;
    TBE_TRY(carve_fused(layout, num_ids, num_bags, counter, space));
    *bytes = counter.needed_bytes();
    return TBE_OK;
}

tbe_status carve_fused_workspace(const tbe_call &call, const tbe_sources &sources,
                                 fused_workspace *space) {
    carver memory(call.workspace);
    TBE_TRY(carve_fused(*call.layout, sources.num_ids, sources.num_bags, memory, *space));
    space->list.has_micro_batches = sources.count > 1;
    return TBE_OK;
}

} // namespace tbe_cuda
