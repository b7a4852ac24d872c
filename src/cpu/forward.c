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

TBE_INLINE tbe_tally gather_ids(const tbe_lookup *lookup, const tbe_table_desc *table,
                                const char *weights, int64_t begin, int64_t end, const char **rows,
                                float *factors) {
    tbe_tally tally = {0, 0};
    for (int64_t position = begin; position < end; position++) {
        const int64_t id = tbe_index_at(lookup->ids, position);
        const tbe_id_kind kind = tbe_classify_id(table, id);
        if (TBE_LIKELY(kind == TBE_ID_USED)) {
            rows[tally.used] = weights + tbe_row_byte(table, id);
            factors[tally.used++] = tbe_sample_weight(lookup, position);
        } else {
            tally.bad += kind == TBE_ID_BAD;
        }
    }
    return tally;
}

static tbe_tally gather_chunk(const void *source, int64_t block, int64_t begin, int64_t end,
                              const char **rows, float *factors) {
    const forward_pass *pass = source;
    const tbe_lookup lookup = *pass->lookup;
    const tbe_table_desc table = *tbe_block_at(&lookup, block).table;
    return gather_ids(&lookup, &table, pass->weights, begin, end, rows, factors);
}

/* Returns the number of bad ids. The copies tell the compiler that no store changes them. */
static int64_t queue_bags(forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list) {
    const tbe_lookup lookup = *pass->lookup;
    const tbe_block block = slice->block;
    const tbe_table_desc table = *block.table;
    int64_t bad = 0;
    for (int64_t bag = slice->first_bag; bag < slice->end_bag; bag++) {
        const int64_t begin = tbe_bag_start(&lookup, bag);
        const int64_t end = tbe_bag_start(&lookup, bag + 1);
        char *target = pass->output + tbe_bag_output(&block, bag) * pass->element_bytes;
        if (end - begin > TBE_CHUNK_TERMS) {
            const tbe_long_sum sum = {target,         (int32_t)slice->block_index,
                                      (int32_t)table.width, (int32_t)begin,
                                      (int32_t)end,   block.pooling};
            tbe_add_long_sum(&pass->summation, &sum);
            continue;
        }
        tbe_list_reserve(list, end - begin);
        const tbe_tally tally = gather_ids(&lookup, &table, pass->weights, begin, end,
                                           list->rows + list->num_terms,
                                           list->weights + list->num_terms);
        tbe_list_commit(list, tally.used, target, tbe_bag_divisor(block.pooling, tally.used));
        bad += tally.bad;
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
                            ? (tbe_sum_format){layout->dtype, output->dtype, 0.0F, false}
                            : tbe_conversion(layout->dtype, output->dtype);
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
