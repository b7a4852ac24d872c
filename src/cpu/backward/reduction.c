/* Turns each touched row's entries into a sum of upstream rows, for a sink. One task owns a row, so
 * nothing is added atomically and the order never varies. */
#include "cpu/backward/steps.h"
#include "cpu/shared/long_sum.h"
#include "cpu/shared/sum_list.h"

typedef struct reduction {
    const tbe_grouping *grouping;
    const tbe_row_sink *sink;
    tbe_summation summation;
    atomic_bool is_stage_taken[TBE_MAX_TASKS];
    /* Rows whose sums are put off until the tasks end. The stages are free then: each gets one. */
    _Atomic int32_t num_late;
    struct {
        int32_t table;
        int32_t entry;
    } late[TBE_MAX_TASKS];
} reduction;

/* Consecutive touched rows of a table. Row i has the entries from bounds[i] up to bounds[i + 1]. */
typedef struct row_block {
    int64_t table;
    int64_t width;
    bool has_winners;
    int64_t count;
    int64_t rows[TBE_MAX_SUMMED_ROWS];
    int32_t bounds[TBE_MAX_SUMMED_ROWS + 1];
} row_block;

static float *stage_at(const tbe_stages *stages, int64_t index) {
    return stages->data + index * stages->floats;
}

/* Rows have one entry or several at random, so this never branches on that. */
static void list_rows(const tbe_table_entries *table, int64_t begin, int64_t stop,
                      row_block *block) {
    const tbe_entry *entries = table->entries;
    int64_t last = 0;
    int64_t i = begin;
    for (; i + 1 < stop && last + 1 < TBE_MAX_SUMMED_ROWS; i++) {
        block->rows[last] = entries[i].row;
        block->bounds[last + 1] = (int32_t)i + 1;
        last += entries[i + 1].row != entries[i].row;
    }
    block->bounds[0] = (int32_t)begin;
    block->rows[last] = entries[i].row;
    block->bounds[last + 1] = (int32_t)tbe_end_of_row(table, i);
    block->count = last + 1;
}

TBE_INLINE tbe_dtype term_dtype(const tbe_grouping *grouping, int64_t t) {
    return grouping->upstream && !grouping->tables[t].chunk_sums ? grouping->upstream->dtype
                                                                 : TBE_FP32;
}

TBE_INLINE void gather_entries(const tbe_grouping *grouping, int64_t t, int64_t begin, int64_t end,
                               const char **rows, float *factors) {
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
}

static void gather_with_winners(const tbe_grouping *grouping, int64_t t, int64_t begin, int64_t end,
                                tbe_sum_list *list) {
    for (int64_t i = begin, term = list->num_terms; i < end; i++, term++) {
        const tbe_entry entry = grouping->tables[t].entries[i];
        const bool is_max = entry.slot < 0;
        const int32_t bag = is_max ? ~entry.slot : entry.slot;
        list->rows[term] = tbe_slot_row(grouping, bag);
        list->factors[term] = is_max ? entry.factor : tbe_slot_share(grouping, bag, entry.factor);
        list->winners[term] = is_max ? tbe_bag_winners(grouping, bag) : NULL;
    }
}

/* A tbe_gather_fn over a grouping. */
static tbe_tally gather_terms(const void *grouping, int64_t t, int64_t begin, int64_t end,
                              tbe_sum_list *list) {
    if (!list->format.has_winners) {
        gather_entries(grouping, t, begin, end, list->rows + list->num_terms,
                       list->factors + list->num_terms);
    } else {
        gather_with_winners(grouping, t, begin, end, list);
    }
    return (tbe_tally){(int32_t)(end - begin), 0};
}

/* One batch's terms for one row: a stretch of its entries. */
typedef struct row_terms {
    const tbe_grouping *batch;
    int64_t begin;
    int64_t end;
} row_terms;

static tbe_long_sum long_sum_of(const row_block *block, row_terms terms, void *target) {
    return (tbe_long_sum){.target = target,
                          .source = terms.batch,
                          .source_dtype = term_dtype(terms.batch, block->table),
                          .segment = (int32_t)block->table,
                          .width = (int32_t)block->width,
                          .begin = (int32_t)terms.begin,
                          .end = (int32_t)terms.end,
                          .pooling = block->has_winners ? TBE_POOL_MAX : TBE_POOL_SUM};
}

/* For at most a chunk of terms. See small_tables.c for why chunk sums are added to -0. */
TBE_INLINE void queue_sum(tbe_sum_list *list, bool has_winners, int64_t t, row_terms terms,
                          void *target) {
    const int64_t count = terms.end - terms.begin;
    tbe_list_set_terms(list, term_dtype(terms.batch, t),
                       terms.batch->tables[t].chunk_sums ? -0.0F : 0.0F);
    if (!has_winners) {
        tbe_list_reserve(list, count);
        gather_entries(terms.batch, t, terms.begin, terms.end, list->rows + list->num_terms,
                       list->factors + list->num_terms);
    } else {
        tbe_list_reserve_with_winners(list, count);
        gather_with_winners(terms.batch, t, terms.begin, terms.end, list);
    }
    tbe_list_commit(list, (int32_t)count, target, 1.0F);
}

/* `has_winners` is the block's own, as a constant. */
TBE_INLINE void store_rows(reduction *job, const row_block *block, bool has_winners,
                           tbe_sum_list *list) {
    const tbe_row_sink *sink = job->sink;
    const tbe_grouping *batch = job->grouping;
    const int64_t t = block->table;
    const int64_t first =
        sink->starts ? sink->starts[t].value : batch->call->layout->tables[t].gradient_offset;
    for (int64_t i = 0; i < block->count; i++) {
        const row_terms terms = {batch, block->bounds[i],
                                 block->bounds[batch->upstream ? i + 1 : i]};
        char *target =
            sink->gradient + (first + block->rows[i] * block->width) * tbe_dtype_bytes(sink->dtype);
        if (terms.end - terms.begin > TBE_CHUNK_TERMS) {
            const tbe_long_sum sum = long_sum_of(block, terms, target);
            tbe_add_long_sum(&job->summation, &sum);
        } else {
            queue_sum(list, has_winners, t, terms, target);
        }
    }
}

/* The terms that an entry of a merged grouping stands for. */
TBE_INLINE row_terms terms_of_entry(const tbe_grouping *merged, int64_t t, int64_t index) {
    const tbe_entry entry = merged->tables[t].entries[index];
    const tbe_grouping *batch = &merged->batches[entry.batch];
    return (row_terms){batch, entry.slot, tbe_end_of_row(&batch->tables[t], entry.slot)};
}

/* Most rows of a large table have one FP32 term with a factor of 1, which is their sum as it lies.
 * For any other row this gives NULL. */
TBE_INLINE const char *ready_sum(const tbe_grouping *grouping, const row_block *block, int64_t i) {
    row_terms terms = {grouping, block->bounds[i], block->bounds[i + 1]};
    if (terms.end - terms.begin == 1 && grouping->batches) {
        terms = terms_of_entry(grouping, block->table, terms.begin);
    }
    if (terms.end - terms.begin != 1 || block->has_winners ||
        term_dtype(terms.batch, block->table) != TBE_FP32) {
        return NULL;
    }
    const char *row;
    float factor;
    gather_entries(terms.batch, block->table, terms.begin, terms.begin + 1, &row, &factor);
    return factor == 1.0F ? row : NULL;
}

TBE_INLINE void stage_terms(reduction *job, const row_block *block, row_terms terms,
                            tbe_sum_list *list, float *target) {
    if (terms.end - terms.begin > TBE_CHUNK_TERMS) {
        tbe_list_flush(list); /* an earlier batch's sum comes first */
        const tbe_long_sum sum = long_sum_of(block, terms, target);
        tbe_compute_long_sum(&job->summation, &sum);
    } else {
        queue_sum(list, block->has_winners, block->table, terms, target);
    }
}

TBE_INLINE void stage_row(reduction *job, const row_block *block, int64_t i, tbe_sum_list *list,
                          float *target) {
    const tbe_grouping *grouping = job->grouping;
    if (!grouping->batches) {
        stage_terms(job, block, (row_terms){grouping, block->bounds[i], block->bounds[i + 1]}, list,
                    target);
        return;
    }
    memset(target, 0, (size_t)block->width * sizeof *target);
    for (int64_t index = block->bounds[i]; index < block->bounds[i + 1]; index++) {
        stage_terms(job, block, terms_of_entry(grouping, block->table, index), list, target);
    }
}

/* Puts a row off if it would keep the other threads waiting. */
static bool makes_late(reduction *job, const row_block *block, int64_t i) {
    const row_terms terms = {job->grouping, block->bounds[i], block->bounds[i + 1]};
    tbe_long_sum sum = long_sum_of(block, terms, NULL);
    if (job->grouping->batches || !tbe_is_heavy_sum(&job->summation, &sum)) {
        return false;
    }
    const int32_t index = job->num_late++;
    if (index >= job->sink->stages.count) {
        return false;
    }
    job->late[index].table = (int32_t)block->table;
    job->late[index].entry = (int32_t)terms.begin;
    sum.target = (char *)stage_at(&job->sink->stages, index);
    tbe_add_long_sum(&job->summation, &sum);
    return true;
}

/* Hands over as many rows at a time as the stage has room for. */
static void hand_over_rows(reduction *job, const row_block *block, tbe_sum_list *list,
                           float *stage) {
    const tbe_row_sink *sink = job->sink;
    const float *last_place = stage + sink->stages.floats - block->width;
    const char *sums[TBE_MAX_SUMMED_ROWS];
    for (int64_t first = 0; first < block->count;) {
        int64_t i = first;
        bool is_late = false;
        for (float *place = stage; i < block->count && place <= last_place; i++) {
            sums[i] = ready_sum(job->grouping, block, i);
            if (sums[i]) {
                continue;
            }
            is_late = block->bounds[i + 1] - block->bounds[i] > TBE_CHUNK_TERMS &&
                      makes_late(job, block, i);
            if (is_late) {
                break;
            }
            stage_row(job, block, i, list, place);
            sums[i] = (const char *)place;
            place += block->width;
        }
        tbe_list_flush(list);
        if (i > first) {
            sink->take(sink->arg, &(tbe_summed_rows){block->table, i - first, block->count - first,
                                                     block->rows + first, sums + first});
        }
        first = i + is_late;
    }
}

/* Takes the rows whose first entry lies in the span. */
static void reduce_span(reduction *job, const tbe_span *span, tbe_sum_list *list, float *stage) {
    const tbe_table_entries *table = &job->grouping->tables[span->segment];
    const int64_t stop = tbe_min(span->end, table->count);
    row_block block;
    block.table = span->segment;
    block.width = job->grouping->call->layout->tables[span->segment].width;
    block.has_winners = table->has_winners;
    tbe_list_set_winners(list, block.has_winners);
    tbe_list_set_width(list, block.width);
    int64_t begin = span->begin > 0 ? tbe_end_of_row(table, span->begin - 1) : 0;
    for (; begin < stop; begin = block.bounds[block.count]) {
        list_rows(table, begin, stop, &block);
        if (stage) {
            hand_over_rows(job, &block, list, stage);
        } else if (block.has_winners) {
            store_rows(job, &block, true, list);
        } else {
            store_rows(job, &block, false, list);
        }
    }
}

/* No more tasks run at once than there are stages. The lowest stay in use, and so in the cache. */
static int64_t claim_stage(reduction *job) {
    int64_t index = 0;
    while (atomic_exchange(&job->is_stage_taken[index], true)) {
        index = (index + 1) % job->sink->stages.count;
    }
    return index;
}

static void reduce_task(void *arg, int64_t task) {
    reduction *job = arg;
    const int64_t stage = job->sink->take ? claim_stage(job) : -1;
    tbe_sum_list list;
    tbe_list_init(&list, job->summation.kernels, job->summation.format);
    tbe_span span;
    for (int64_t i = 0; tbe_task_span(&job->summation.plan, task, i, &span); i++) {
        reduce_span(job, &span, &list, stage < 0 ? NULL : stage_at(&job->sink->stages, stage));
    }
    tbe_list_flush(&list);
    if (stage >= 0) {
        job->is_stage_taken[stage] = false;
    }
}

static void hand_over_late_row(void *arg, int64_t index) {
    const reduction *job = arg;
    const int64_t t = job->late[index].table;
    const int64_t *row = &job->grouping->tables[t].entries[job->late[index].entry].row;
    const char *sum = (const char *)stage_at(&job->sink->stages, index);
    job->sink->take(job->sink->arg, &(tbe_summed_rows){t, 1, 1, row, &sum});
}

static tbe_segment measure_table(const void *arg, int64_t t) {
    const tbe_grouping *grouping = arg;
    return (tbe_segment){grouping->tables[t].count,
                         tbe_row_cost(grouping->call->layout->tables[t].width)};
}

static tbe_sum_format format_for(const tbe_grouping *grouping, const tbe_row_sink *sink) {
    if (sink->take) {
        return (tbe_sum_format){.target = TBE_FP32, .accumulate = grouping->batches != NULL};
    }
    const tbe_layout *layout = grouping->call->layout;
    const int64_t elements =
        sink->starts ? sink->starts[layout->num_tables].value : layout->gradient_elements;
    const bool is_large = elements * tbe_dtype_bytes(sink->dtype) >= TBE_BYPASS_BYTES;
    return (tbe_sum_format){.target = sink->dtype,
                            .accumulate = sink->accumulates,
                            .bypass_cache = !sink->accumulates && is_large};
}

void tbe_reduce_rows(const tbe_grouping *grouping, const tbe_row_sink *sink) {
    const tbe_layout *layout = grouping->call->layout;
    tbe_threads threads = grouping->call->threads;
    threads.count = sink->take ? tbe_min(threads.count, sink->stages.count) : threads.count;
    reduction job = {.grouping = grouping,
                     .sink = sink,
                     .summation = {.kernels = layout->backend->kernels,
                                   .format = format_for(grouping, sink),
                                   .gather = gather_terms}};
    tbe_make_plan(&job.summation.plan, &threads, layout->num_tables, measure_table, grouping);
    tbe_run_summation(&job.summation, &threads, reduce_task, &job);
    tbe_run_tasks(&tbe_this_thread, tbe_min(job.num_late, sink->stages.count), hand_over_late_row,
                  &job);
}
