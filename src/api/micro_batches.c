#include "api/micro_batches.h"

#include <stdlib.h>

#include "api/arguments.h"
#include "api/bag_lengths.h"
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
                              tbe_source *source) {
    TBE_TRY(tbe_read_batch(call, given.batch, &source->lookup));
    TBE_TRY(tbe_read_const_matrix(given.upstream, "upstream", &source->upstream));
    if (source->upstream.dtype != first->upstream.dtype) {
        return TBE_INVALID("upstream is %s, and the first micro-batch's is %s",
                           tbe_dtype_name(source->upstream.dtype),
                           tbe_dtype_name(first->upstream.dtype));
    }
    return tbe_fit_output(call, &source->lookup, &source->upstream, "upstream");
}

static tbe_status in_micro_batch(int64_t index, tbe_status status) {
    if (status != TBE_OK) {
        tbe_extend_error(" (in micro-batch %" PRId64 ")", index);
    }
    return status;
}

static tbe_status place_each(const tbe_layout *layout, tbe_source *each, tbe_source_list *list) {
    int64_t needed = 0;
    for (int64_t i = 0; i < list->sources.count; i++) {
        needed += tbe_num_id_starts(layout, &each[i].lookup);
    }
    int32_t *id_starts = list->few_id_starts;
    if (needed > TBE_FEW_ID_STARTS) {
        id_starts = list->many_id_starts = malloc((size_t)needed * sizeof *id_starts);
    }
    if (!id_starts) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY,
                        "no memory to place the micro-batches' fixed-length bags");
    }
    for (int64_t i = 0; i < list->sources.count; i++) {
        TBE_TRY(in_micro_batch(i, tbe_place_fixed_bags(layout, &each[i].lookup, id_starts)));
        id_starts += tbe_num_id_starts(layout, &each[i].lookup);
    }
    return TBE_OK;
}

static tbe_status read_each(const tbe_call *call, const tbe_micro_batch *micro_batches,
                            tbe_source *each, tbe_source_list *list) {
    tbe_sources *sources = &list->sources;
    for (int64_t i = 0; i < sources->count; i++) {
        TBE_TRY(in_micro_batch(i, read_source(call, micro_batches[i], each, &each[i])));
        sources->num_ids += each[i].lookup.num_ids;
        sources->num_bags += each[i].lookup.num_bags;
    }
    TBE_TRY(place_each(call->layout, each, list));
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
    list->many_id_starts = NULL;
    list->several = count > 1 ? calloc((size_t)count, sizeof *list->several) : NULL;
    if (count > 1 && !list->several) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY, "no memory to list %" PRId64 " micro-batches", count);
    }
    tbe_source *each = count > 1 ? list->several : &list->only;
    list->sources = (tbe_sources){.each = each, .count = count};
    const tbe_status status = read_each(call, micro_batches, each, list);
    if (status != TBE_OK) {
        tbe_free_sources(list);
    }
    return status;
}

void tbe_free_sources(tbe_source_list *list) {
    free(list->several);
    free(list->many_id_starts);
}
