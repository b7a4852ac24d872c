/* Forward: turns each task's bags into sums of row addresses, checking the ids on the way. */
#include "cpu/faults.h"
#include "cpu/long_sum.h"
#include "cpu/operations.h"
#include "cpu/slices.h"
#include "cpu/sum_list.h"

typedef struct forward_pass {
    const tbe_lookup *lookup;
    const char *weights;
    char *output;
    int64_t element_bytes; /* of the output */
    int64_t output_width;
    tbe_summation summation;
} forward_pass;

/* Copies, which tell the compiler that no store in a loop changes them. */
typedef struct block_view {
    tbe_lookup lookup;
    tbe_block block;
    tbe_table_desc table;
    const char *weights;
} block_view;

TBE_INLINE block_view view_block(const forward_pass *pass, const tbe_block *block) {
    return (block_view){*pass->lookup, *block, *block->table, pass->weights};
}

/* Makes a term of every id in [begin, end), and says whether all are used. */
static bool gather_all(const forward_pass *pass, const tbe_block *block, int64_t begin, int64_t end,
                       const char **rows, float *factors) {
    const tbe_locate_job job = {pass->lookup, block->table, pass->weights, begin,
                                end,          rows,         factors};
    return pass->summation.kernels->locate_rows(&job);
}

TBE_INLINE tbe_tally gather_used(const block_view *view, int64_t begin, int64_t end,
                                 const char **rows, float *factors) {
    tbe_tally tally = {0, 0};
    for (int64_t position = begin; position < end; position++) {
        const int64_t id = tbe_index_at(view->lookup.ids, position);
        const tbe_id_kind kind = tbe_classify_id(&view->table, id);
        if (kind == TBE_ID_USED) {
            rows[tally.used] = view->weights + tbe_row_byte(&view->table, id);
            factors[tally.used++] = tbe_sample_weight(&view->lookup, position);
        }
        tally.bad += kind == TBE_ID_BAD;
    }
    return tally;
}

static tbe_tally gather_chunk(const void *source, int64_t block_index, int64_t begin, int64_t end,
                              const char **rows, float *factors) {
    const forward_pass *pass = source;
    const tbe_block block = tbe_block_at(pass->lookup, block_index);
    const block_view view = view_block(pass, &block);
    if (gather_all(pass, &block, begin, end, rows, factors)) {
        return (tbe_tally){(int32_t)(end - begin), 0};
    }
    return gather_used(&view, begin, end, rows, factors);
}

static char *bag_target(const forward_pass *pass, const tbe_block *block, int64_t bag) {
    return pass->output + tbe_bag_output(block, bag) * pass->element_bytes;
}

/* Queues as many short bags as the list has room for, and returns the bag after them. Nearly
 * always every id is used, and the bags and the ids then each take one tight loop. */
static int64_t queue_short_bags(const forward_pass *pass, const tbe_block *block, int64_t first_bag,
                                int64_t end_bag, tbe_sum_list *list, int64_t *bad_ids) {
    const block_view view = view_block(pass, block);
    const int64_t begin = tbe_bag_start(&view.lookup, first_bag);
    const int64_t to_term = list->num_terms - begin;
    const int64_t target_step = block->output_step * pass->element_bytes;
    char *const first_target = bag_target(pass, block, first_bag);
    tbe_sum *sums = list->sums + list->num_sums;
    const int64_t most = tbe_min(end_bag - first_bag, TBE_LIST_SUMS - list->num_sums);
    int64_t count = 0;
    int64_t end = begin;
    for (; count < most; count++) {
        const int64_t next = tbe_bag_start(&view.lookup, first_bag + count + 1);
        if (next - end > TBE_CHUNK_TERMS || next + to_term > TBE_LIST_TERMS) {
            break;
        }
        sums[count] = (tbe_sum){first_target + count * target_step, (int32_t)(next + to_term),
                                tbe_bag_divisor(view.block.pooling, next - end)};
        end = next;
    }
    if (gather_all(pass, block, begin, end, list->rows + list->num_terms,
                   list->weights + list->num_terms)) {
        list->num_terms += (int32_t)(end - begin);
        list->num_sums += (int32_t)count;
        return first_bag + count;
    }
    for (int64_t bag = first_bag; bag < first_bag + count; bag++) {
        const tbe_tally tally = gather_used(
            &view, tbe_bag_start(&view.lookup, bag), tbe_bag_start(&view.lookup, bag + 1),
            list->rows + list->num_terms, list->weights + list->num_terms);
        tbe_list_commit(list, tally.used, sums[bag - first_bag].target,
                        tbe_bag_divisor(view.block.pooling, tally.used));
        *bad_ids += tally.bad;
    }
    return first_bag + count;
}

/* Returns the number of bad ids. */
static int64_t queue_bags(forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
    int64_t bad = 0;
    for (int64_t bag = slice->first_bag; bag < slice->end_bag;) {
        const int64_t begin = tbe_bag_start(pass->lookup, bag);
        const int64_t end = tbe_bag_start(pass->lookup, bag + 1);
        if (end - begin <= TBE_CHUNK_TERMS) {
            tbe_list_reserve(list, end - begin);
            bag = queue_short_bags(pass, &slice->block, bag, slice->end_bag, list, &bad);
            continue;
        }
        const tbe_long_sum sum = {.target = bag_target(pass, &slice->block, bag++),
                                  .segment = (int32_t)slice->block_index,
                                  .width = (int32_t)slice->block.table->width,
                                  .begin = (int32_t)begin,
                                  .end = (int32_t)end,
                                  .pooling = slice->block.pooling};
        tbe_add_long_sum(&pass->summation, &sum);
    }
    return bad;
}

static void zero_id_outputs(const forward_pass *pass, int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; position++) {
        memset(pass->output + tbe_id_output(pass->lookup, position) * pass->element_bytes, 0,
               (size_t)(pass->output_width * pass->element_bytes));
    }
}

static int64_t queue_single_ids(forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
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
            zero_id_outputs(pass, position, position + 1);
            bad += kind == TBE_ID_BAD;
        }
    }
    return bad;
}

static void forward_task(void *arg, int64_t task) {
    forward_pass *pass = arg;
    tbe_summation *summation = &pass->summation;
    tbe_sum_list list;
    tbe_list_init(&list, summation->kernels, summation->format);
    int64_t bad = 0;
    tbe_slice slice;
    for (int64_t i = 0; tbe_task_slice(&summation->plan, pass->lookup, task, i, &slice); i++) {
        tbe_list_set_width(&list, slice.block.table->width);
        bad += slice.block.pooling == TBE_POOL_NONE ? queue_single_ids(pass, &slice, &list)
                                                    : queue_bags(pass, &slice, &list);
    }
    tbe_list_flush(&list);
    if (bad > 0) {
        summation->bad_ids += bad;
    }
}

/* What this call writes, which may be far less than the caller's buffer holds. */
static int64_t output_bytes(const tbe_layout *layout, const tbe_lookup *lookup,
                            const tbe_matrix *output) {
    int64_t elements = layout->is_pooled ? 0 : lookup->num_ids * layout->output_width;
    for (int64_t f = 0; f < layout->num_features && layout->is_pooled; f++) {
        const int64_t bags =
            tbe_feature_first_bag(lookup, f + 1) - tbe_feature_first_bag(lookup, f);
        elements += bags * layout->tables[layout->features[f].table].width;
    }
    return elements * tbe_dtype_bytes(output->dtype);
}

tbe_report tbe_cpu_forward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                           const tbe_matrix *output) {
    const tbe_report report = tbe_check_offsets(&call->threads, lookup);
    if (report.status != TBE_OK) {
        return report;
    }
    const tbe_layout *layout = call->layout;
    forward_pass pass; /* no initialiser: clearing its arrays would show at a batch of 1 */
    pass.lookup = lookup;
    pass.weights = weights;
    pass.output = output->data;
    pass.element_bytes = tbe_dtype_bytes(output->dtype);
    pass.output_width = layout->output_width;
    tbe_summation *summation = &pass.summation;
    summation->kernels = layout->backend->kernels;
    summation->format = layout->is_pooled
                            ? (tbe_sum_format){.source = layout->dtype, .target = output->dtype}
                            : tbe_conversion(layout->dtype, output->dtype);
    summation->format.bypass_cache = output_bytes(layout, lookup, output) >= TBE_BYPASS_BYTES;
    summation->gather = gather_chunk;
    summation->source = &pass;
    tbe_plan_slices(&summation->plan, &call->threads, lookup);
    tbe_run_summation(summation, &call->threads, forward_task, &pass);

    if (!layout->is_pooled) {
        zero_id_outputs(&pass, 0, tbe_bag_start(lookup, 0));
        zero_id_outputs(&pass, tbe_bag_start(lookup, lookup->num_bags), lookup->num_ids);
    }
    return tbe_judge_ids(call, lookup, summation->bad_ids);
}
