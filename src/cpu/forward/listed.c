/* The route for any slice: turns its bags into sums of row addresses, checking the ids on the way.
 */
#include <string.h>

#include "cpu/forward/routes.h"

/* Copies, which tell the compiler that no store in a loop changes them. */
typedef struct block_view {
    tbe_lookup lookup;
    tbe_block block;
    tbe_table_desc table;
    const char *weights;
} block_view;

TBE_INLINE block_view view_block(const tbe_forward_pass *pass, const tbe_block *block) {
    return (block_view){*pass->lookup, *block, *block->table, pass->weights};
}

/* Makes a term of every id in [begin, end), and says whether all are used. */
static bool gather_all(const tbe_forward_pass *pass, const tbe_block *block, int64_t begin,
                       int64_t end, const char **rows, float *factors) {
    const tbe_locate_job job = {pass->lookup, block->table, pass->weights, begin,
                                end,          rows,         factors};
    return pass->summation.kernels->locate_rows(&job);
}

TBE_INLINE tbe_tally gather_used(const block_view *view, int64_t begin, int64_t end,
                                 const char **rows, float *factors) {
    const char *first_row = view->weights + tbe_row_byte(&view->table, 0);
    tbe_tally tally = {0, 0};
    for (int64_t position = begin; position < end; position++) {
        const int64_t id = tbe_index_at(view->lookup.ids, position);
        const bool is_used = tbe_is_used(&view->table, id);
        /* With no branch, which padding would make unpredictable. The next term overwrites it. */
        rows[tally.used] = tbe_unchecked_row(first_row, &view->table, id);
        factors[tally.used] = tbe_sample_weight(&view->lookup, position);
        tally.used += is_used;
        tally.bad += !is_used & !(view->table.has_padding & (id == view->table.padding_id));
    }
    return tally;
}

tbe_tally tbe_gather_ids(const void *source, int64_t block_index, int64_t begin, int64_t end,
                         tbe_sum_list *list) {
    const tbe_forward_pass *pass = source;
    const char **rows = list->rows + list->num_terms;
    float *factors = list->factors + list->num_terms;
    const tbe_block block = tbe_block_at(pass->lookup, block_index);
    const block_view view = view_block(pass, &block);
    if (gather_all(pass, &block, begin, end, rows, factors)) {
        return (tbe_tally){(int32_t)(end - begin), 0};
    }
    return gather_used(&view, begin, end, rows, factors);
}

/* Queues as many short bags as the list has room for, and returns the bag after them. Nearly
 * always every id is used, and the bags and the ids then each take one tight loop. */
static int64_t queue_short_bags(const tbe_forward_pass *pass, const tbe_slice *slice,
                                int64_t first_bag, tbe_sum_list *list, int64_t *bad_ids) {
    const tbe_block *block = &slice->block;
    const tbe_bag_starts starts = slice->starts;
    const block_view view = view_block(pass, block);
    const int64_t begin = tbe_start_of(&starts, first_bag);
    const int64_t to_term = list->num_terms - begin;
    const int64_t target_step = block->output_step * pass->element_bytes;
    char *const first_target = tbe_bag_target(pass, block, first_bag);
    tbe_sum *sums = list->sums + list->num_sums;
    const int64_t most = tbe_min(slice->end_bag - first_bag, TBE_LIST_SUMS - list->num_sums);
    int64_t count = 0;
    int64_t end = begin;
    for (; count < most; count++) {
        const int64_t next = tbe_start_of(&starts, first_bag + count + 1);
        if (next - end > TBE_CHUNK_TERMS || next + to_term > TBE_LIST_TERMS) {
            break;
        }
        sums[count] = (tbe_sum){first_target + count * target_step, (int32_t)(next + to_term),
                                tbe_bag_divisor(view.block.pooling, next - end)};
        end = next;
    }
    if (gather_all(pass, block, begin, end, list->rows + list->num_terms,
                   list->factors + list->num_terms)) {
        list->num_terms += (int32_t)(end - begin);
        list->num_sums += (int32_t)count;
        return first_bag + count;
    }
    for (int64_t bag = first_bag; bag < first_bag + count; bag++) {
        const tbe_tally tally =
            gather_used(&view, tbe_start_of(&starts, bag), tbe_start_of(&starts, bag + 1),
                        list->rows + list->num_terms, list->factors + list->num_terms);
        tbe_list_commit(list, tally.used, sums[bag - first_bag].target,
                        tbe_bag_divisor(view.block.pooling, tally.used));
        *bad_ids += tally.bad;
    }
    return first_bag + count;
}

static int64_t queue_bags(tbe_forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
    int64_t bad = 0;
    for (int64_t bag = slice->first_bag; bag < slice->end_bag;) {
        const int64_t begin = tbe_start_of(&slice->starts, bag);
        const int64_t end = tbe_start_of(&slice->starts, bag + 1);
        if (end - begin <= TBE_CHUNK_TERMS) {
            tbe_list_reserve(list, end - begin);
            bag = queue_short_bags(pass, slice, bag, list, &bad);
            continue;
        }
        const tbe_long_sum sum = {.target = tbe_bag_target(pass, &slice->block, bag++),
                                  .source = pass,
                                  .source_dtype = slice->block.table->dtype,
                                  .segment = (int32_t)slice->block_index,
                                  .width = (int32_t)slice->block.table->width,
                                  .begin = (int32_t)begin,
                                  .end = (int32_t)end,
                                  .pooling = slice->block.pooling};
        tbe_add_long_sum(&pass->summation, &sum);
    }
    return bad;
}

void tbe_zero_id_outputs(const tbe_forward_pass *pass, int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; position++) {
        memset(pass->output + tbe_id_output(pass->lookup, position) * pass->element_bytes, 0,
               (size_t)(pass->output_width * pass->element_bytes));
    }
}

static int64_t queue_single_ids(tbe_forward_pass *pass, const tbe_slice *slice,
                                tbe_sum_list *list) {
    const tbe_lookup lookup = *pass->lookup;
    const tbe_table_desc table = *slice->block.table;
    int64_t bad = 0;
    for (int64_t position = slice->first_position; position < slice->end_position; position++) {
        const int64_t id = tbe_index_at(lookup.ids, position);
        const tbe_id_kind kind = tbe_classify_id(&table, id);
        if (kind == TBE_ID_USED) {
            tbe_list_add_row(list, pass->weights + tbe_row_byte(&table, id),
                             tbe_sample_weight(&lookup, position),
                             pass->output + tbe_id_output(&lookup, position) * pass->element_bytes,
                             1.0F);
        } else {
            tbe_zero_id_outputs(pass, position, position + 1);
            bad += kind == TBE_ID_BAD;
        }
    }
    return bad;
}

void tbe_list_slice(tbe_forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
    tbe_list_set_table(list, slice->block.table);
    const int64_t bad = slice->block.pooling == TBE_POOL_NONE ? queue_single_ids(pass, slice, list)
                                                              : queue_bags(pass, slice, list);
    if (bad > 0) {
        pass->summation.bad_ids += bad;
    }
}
