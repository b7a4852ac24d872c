#include "api/micro_batches.h"

#include <stdlib.h>

#include "api/arguments.h"
#include "api/batch.h"
#include "api/buffers.h"

tbe_status tbe_fused_workspace_bytes(const tbe_layout *layout, int64_t num_micro_batches,
                                     int64_t num_ids, int64_t num_bags, size_t *bytes) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_pointer(bytes, "bytes"));
    TBE_TRY(tbe_check_count(num_micro_batches, 1, TBE_MAX_MICRO_BATCHES, "num_micro_batches"));
    TBE_TRY(tbe_check_count(num_ids, 0, TBE_MAX_IDS, "the micro-batches' number of ids"));
    TBE_TRY(tbe_check_count(num_bags, 0, TBE_MAX_BAGS, "the micro-batches' number of bags"));
    int64_t needed = 0;
    TBE_TRY(layout->backend->fused_workspace_bytes(layout, num_micro_batches, num_ids, num_bags,
                                                   &needed));
    *bytes = (size_t)needed;
    return TBE_OK;
}

static tbe_status read_source(const tbe_call *call, tbe_micro_batch given, const tbe_source *first,
                              tbe_source *source, int32_t *id_starts) {
    TBE_TRY(tbe_read_batch(call, given.batch, &source->lookup, id_starts));
    TBE_TRY(tbe_read_const_matrix(given.upstream, "upstream", &source->upstream));
    if (source->upstream.dtype != first->upstream.dtype) {
        return TBE_INVALID("upstream is %s, and the first micro-batch's is %s",
                           tbe_dtype_name(source->upstream.dtype),
                           tbe_dtype_name(first->upstream.dtype));
    }
    return tbe_fit_output(call, &source->lookup, &source->upstream, "upstream");
}

static size_t id_starts_of_each(const tbe_layout *layout) {
    return (size_t)tbe_min(layout->num_features, TBE_MAX_BAG_LENGTHS) + 1;
}

static tbe_status read_each(const tbe_call *call, const tbe_micro_batch *micro_batches,
                            tbe_source *each, int32_t *id_starts, tbe_sources *sources) {
    for (int64_t i = 0; i < sources->count; i++) {
        const tbe_status status = read_source(call, micro_batches[i], each, &each[i], id_starts);
        if (status != TBE_OK) {
            tbe_extend_error(" (in micro-batch %" PRId64 ")", i);
            return status;
        }
        id_starts += each[i].lookup.bag_lengths ? id_starts_of_each(call->layout) : 0;
        sources->num_ids += each[i].lookup.num_ids;
        sources->num_bags += each[i].lookup.num_bags;
    }
    size_t bytes = 0;
    TBE_TRY(tbe_fused_workspace_bytes(call->layout, sources->count, sources->num_ids,
                                      sources->num_bags, &bytes));
    return tbe_check_buffer(call, call->workspace, (int64_t)bytes, TBE_WRITE, "context.workspace");
}

tbe_status tbe_read_sources(const tbe_call *call, const tbe_micro_batch *micro_batches,
                            int64_t count, tbe_source_list *list) {
    TBE_TRY(tbe_check_count(count, 1, TBE_MAX_MICRO_BATCHES, "num_micro_batches"));
    TBE_TRY(tbe_check_array(micro_batches, count, sizeof(void *), "micro_batches"));
    TBE_TRY(tbe_check_reach(call, micro_batches, TBE_HOST_READS, "micro_batches"));
    const size_t bytes = sizeof(tbe_source) + id_starts_of_each(call->layout) * sizeof(int32_t);
    list->several = count > 1 ? calloc((size_t)count, bytes) : NULL;
    if (count > 1 && !list->several) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY, "no memory to list %" PRId64 " micro-batches", count);
    }
    tbe_source *each = count > 1 ? list->several : &list->only;
    list->sources = (tbe_sources){.each = each, .count = count};
    int32_t *id_starts = count > 1 ? (int32_t *)(each + count) : list->id_starts_of_only;
    const tbe_status status = read_each(call, micro_batches, each, id_starts, &list->sources);
    if (status != TBE_OK) {
        tbe_free_sources(list);
    }
    return status;
}

void tbe_free_sources(tbe_source_list *list) { free(list->several); }
