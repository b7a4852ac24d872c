/* One stable sort groups all the micro-batches' terms by row, and within a row into runs. The
 * backward's kernels then sum the long runs, so that no lane group is left alone with a hot row. */
#include "cuda/fused/summed_gradient.cuh"

#include "cuda/backward/steps.cuh"
#include "cuda/fused/terms.cuh"

namespace tbe_cuda {
namespace {

/* A thread to an entry. The one at the start of a run, or of a row, finds its end. */
__global__ void __launch_bounds__(block_threads)
    list_rows(const __grid_constant__ prepared_gradient gradient) {
    const workspace &list = gradient.space.list;
    if (thread_index() >= gradient.num_ids || list.header->has_failed) {
        return;
    }
    const auto entry = static_cast<int>(thread_index());
    const auto count = static_cast<int>(gradient.num_ids);
    const uint64_t key = key_at(list, entry);
    if (key == list.ignored_key) {
        return;
    }
    const run_id run = run_at(list, entry, key);
    const auto is_own_run = [&](int i) { return is_in_run(list, i, run); };
    const auto is_own_row = [&](int i) { return key_at(list, i) == key; };
    if (entry > 0 && is_own_run(entry - 1)) {
        return;
    }
    const int last = last_nearby_where(entry, count, is_own_run);
    run_ends(list)[entry] = static_cast<unsigned>(last + 1);
    if (entry == 0 || !is_own_row(entry - 1)) {
        gradient.space.rows[atomicAdd(&gradient.space.header->num_rows, 1U)] = {
            static_cast<int64_t>(key), entry, last_nearby_where(last, count, is_own_row) + 1};
    }
}

} // namespace

tbe_status prepare_gradient(const tbe_call &call, const tbe_sources &sources, const char *weights,
                            prepared_gradient *gradient) {
    const tbe_matrix &upstream = sources.each[0].upstream;
    *gradient = {
        {}, sources.num_ids, tbe_min(sources.num_ids, call.layout->trained_rows), upstream.dtype};
    fused_workspace &space = gradient->space;
    TBE_TRY(carve_fused_workspace(call, sources, &space));
    TBE_TRY(list_terms(call, sources, weights, space));
    if (sources.num_ids == 0) {
        return TBE_OK;
    }
    tbe_lookup all = {}; /* the terms are resolved, so only their number is needed */
    all.num_ids = sources.num_ids;
    TBE_TRY(clear_and_sort(call, all, space.list, {}));
    TBE_TRY(launch(list_rows, all.num_ids, call, *gradient));
    if (all.num_ids <= most_short_terms) {
        return TBE_OK;
    }
    const row_sink sink = {reinterpret_cast<char *>(space.run_sums), TBE_FP32, false};
    TBE_TRY(sum_chunks(call, all, space.list, upstream, sink));
    return fold_hot_rows(call, all, space.list, sink);
}

} // namespace tbe_cuda
