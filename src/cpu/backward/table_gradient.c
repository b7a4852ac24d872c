/* Turns each touched row's entries into a sum of upstream rows. One task owns a row, so nothing
 * is added atomically and the order never varies. */
#include "cpu/backward/steps.h"
#include "cpu/shared/long_sum.h"
#include "cpu/shared/sum_list.h"

/* One pass takes the tables whose terms are upstream rows, and one those that have chunk sums. */
typedef struct reduce_pass {
    const tbe_grouping *grouping;
    bool takes_chunk_sums;
    char *gradient;
    const tbe_sparse_start *starts; /* NULL where the gradient is dense */
    tbe_summation summation;
} reduce_pass;

TBE_INLINE tbe_tally gather_entries(const void *source, int64_t t, int64_t begin, int64_t end,
                                    const char **rows, float *factors) {
    const reduce_pass *pass = source;
    const tbe_grouping *grouping = pass->grouping;
    const tbe_table_entries *table = &grouping->tables[t];
    for (int64_t i = 0; i < end - begin; i++) {
        const tbe_entry entry = table->entries[begin + i];
        if (table->chunk_sums) {
            const int64_t width = grouping->lookup->tables[t].width;
            rows[i] = (const char *)(table->chunk_sums + entry.slot * width);
            factors[i] = 1.0F;
        } else {
            rows[i] = tbe_slot_row(grouping, entry.slot);
            factors[i] = tbe_slot_share(grouping, entry.slot, entry.factor);
        }
    }
    return (tbe_tally){(int32_t)(end - begin), 0};
}

static int64_t entries_in_pass(const reduce_pass *pass, int64_t t) {
    const tbe_table_entries *table = &pass->grouping->tables[t];
    return (table->chunk_sums != NULL) == pass->takes_chunk_sums ? table->count : 0;
}

/* Most rows have few entries; a hot row's end is searched for. */
static int64_t end_of_row(const tbe_table_entries *table, int64_t begin) {
    const int64_t row = table->entries[begin].row;
    const int64_t scanned = tbe_min(begin + TBE_CHUNK_TERMS, table->count);
    for (int64_t i = begin + 1; i < scanned; i++) {
        if (table->entries[i].row != row) {
            return i;
        }
    }
    return tbe_first_entry_above(table->entries, scanned, table->count, row);
}

/* Queues the rows whose first entry lies in the span. */
static void queue_rows(reduce_pass *pass, const tbe_span *span, tbe_sum_list *list) {
    const tbe_table_entries table = pass->grouping->tables[span->segment];
    tbe_table_desc desc = pass->grouping->lookup->tables[span->segment];
    desc.gradient_offset = pass->starts ? pass->starts[span->segment].value : desc.gradient_offset;
    const int64_t element_bytes = tbe_dtype_bytes(list->format.target);
    const int64_t stop = tbe_min(span->end, entries_in_pass(pass, span->segment));
    tbe_list_set_width(list, desc.width);
    for (int64_t begin = span->begin > 0 ? end_of_row(&table, span->begin - 1) : 0; begin < stop;) {
        const int64_t end = end_of_row(&table, begin);
        const int64_t terms = pass->grouping->upstream ? end - begin : 0;
        char *target =
            pass->gradient + tbe_row_gradient(&desc, table.entries[begin].row) * element_bytes;
        if (terms > TBE_CHUNK_TERMS) {
            const tbe_long_sum sum = {.target = target,
                                      .segment = (int32_t)span->segment,
                                      .width = (int32_t)desc.width,
                                      .begin = (int32_t)begin,
                                      .end = (int32_t)end,
                                      .pooling = TBE_POOL_SUM};
            tbe_add_long_sum(&pass->summation, &sum);
        } else {
            tbe_list_reserve(list, terms);
            gather_entries(pass, span->segment, begin, begin + terms, list->rows + list->num_terms,
                           list->factors + list->num_terms);
            tbe_list_commit(list, (int32_t)terms, target, 1.0F);
        }
        begin = end;
    }
}

static void reduce_task(void *arg, int64_t task) {
    reduce_pass *pass = arg;
    tbe_sum_list list;
    tbe_list_init(&list, pass->summation.kernels, pass->summation.format);
    tbe_span span;
    for (int64_t i = 0; tbe_task_span(&pass->summation.plan, task, i, &span); i++) {
        queue_rows(pass, &span, &list);
    }
    tbe_list_flush(&list);
}

static tbe_segment measure_table(const void *arg, int64_t t) {
    const reduce_pass *pass = arg;
    return (tbe_segment){entries_in_pass(pass, t),
                         tbe_row_cost(pass->grouping->lookup->tables[t].width)};
}

static void run_pass(reduce_pass *pass) {
    const tbe_call *call = pass->grouping->call;
    tbe_make_plan(&pass->summation.plan, &call->threads, call->layout->num_tables, measure_table,
                  pass);
    tbe_run_summation(&pass->summation, &call->threads, reduce_task, pass);
}

void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_gradients *gradients) {
    const tbe_matrix *upstream = grouping->upstream;
    const tbe_layout *layout = grouping->call->layout;
    const bool accumulate = upstream && gradients->mode == TBE_ACCUMULATE;
    const tbe_sparse_gradient *sparse = gradients->sparse;
    const tbe_sparse_start *starts = sparse ? sparse->starts.data : NULL;
    const int64_t elements = starts ? starts[layout->num_tables].value : layout->gradient_elements;
    const int64_t bytes = elements * tbe_dtype_bytes(gradients->dtype);
    reduce_pass pass = {
        .grouping = grouping,
        .gradient = sparse ? sparse->values.data : gradients->tables.data,
        .starts = starts,
        .summation = {.kernels = layout->backend->kernels,
                      .format = {.source = upstream ? upstream->dtype : TBE_FP32,
                                 .target = gradients->dtype,
                                 .accumulate = accumulate,
                                 .bypass_cache = !accumulate && bytes >= TBE_BYPASS_BYTES},
                      .gather = gather_entries,
                      .source = &pass},
    };
    run_pass(&pass);

    pass.takes_chunk_sums = true;
    pass.summation.format.source = TBE_FP32;
    pass.summation.format.start = -0.0F;
    run_pass(&pass);
}
