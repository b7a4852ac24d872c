#include "cpu/shared/long_sum.h"

#include "core/formats.h"

/* A forward has no workspace, so chunk sums live on the stack: a panel of columns at a time, and
 * as many chunks in a round as fit. Only a round that threads share has to be large, and inside a
 * task there is less stack to spare. */
enum { PANEL_COLUMNS = 128, ROUND_FLOATS = 4096, UNSHARED_ROUND_FLOATS = 1024, LEVELS = 3 };

_Static_assert(TBE_MAX_IDS / TBE_CHUNK_TERMS / TBE_CHUNK_TERMS / TBE_CHUNK_TERMS < TBE_CHUNK_TERMS,
               "a chunk and LEVELS levels above it hold any sum");

typedef struct panel {
    tbe_summation *summation;
    const tbe_long_sum *sum;
    int64_t column;
    int64_t width;
    int64_t first_chunk; /* of this round */
    int64_t round_chunks;
    _Atomic int64_t used;
    _Atomic int64_t bad;
    /* Level 0 adds up to TBE_CHUNK_TERMS chunk sums, level 1 as many sums of level 0, and so on. */
    float levels[LEVELS][PANEL_COLUMNS];
    float *chunk_sums;
} panel;

static void sum_chunks(void *arg, int64_t first, int64_t end) {
    panel *p = arg;
    const tbe_summation *summation = p->summation;
    const tbe_dtype source = p->sum->source_dtype;
    const bool has_winners = p->sum->pooling == TBE_POOL_MAX;
    tbe_sum_list list;
    tbe_list_init(
        &list, summation->kernels,
        (tbe_sum_format){.source = source, .target = TBE_FP32, .has_winners = has_winners});
    const int64_t skip = tbe_columns_bytes(p->column, source);
    tbe_list_set_shape(
        &list, (tbe_term_shape){p->width, tbe_columns_bytes(p->sum->width, source) - skip, source});
    tbe_tally total = {0, 0};
    for (int64_t chunk = first; chunk < end; chunk++) {
        const int64_t begin = p->sum->begin + (p->first_chunk + chunk) * TBE_CHUNK_TERMS;
        if (has_winners) {
            tbe_list_reserve_with_winners(&list, TBE_CHUNK_TERMS);
        } else {
            tbe_list_reserve(&list, TBE_CHUNK_TERMS);
        }
        const tbe_tally tally =
            summation->gather(p->sum->source, p->sum->segment, begin,
                              tbe_min(begin + TBE_CHUNK_TERMS, p->sum->end), &list);
        for (int32_t i = 0; i < tally.used && p->column > 0; i++) {
            const int32_t term = list.num_terms + i;
            list.rows[term] += skip;
            if (has_winners && list.winners[term]) {
                list.winners[term] += p->column;
            }
        }
        tbe_list_commit(&list, tally.used, (char *)(p->chunk_sums + chunk * p->width), 1.0F);
        total.used += tally.used;
        total.bad += tally.bad;
    }
    tbe_list_flush(&list);
    p->used += total.used;
    p->bad += total.bad;
}

static void move_into(float *restrict total, float *restrict part, int64_t width) {
    for (int64_t i = 0; i < width; i++) {
        total[i] += part[i];
        part[i] = 0.0F;
    }
}

/* A level starts from +0 and so never holds -0. Passing it up through levels that a short sum does
 * not need therefore changes no bit. */
static void combine_round(panel *p) {
    for (int64_t chunk = 0; chunk < p->round_chunks; chunk++) {
        move_into(p->levels[0], p->chunk_sums + chunk * p->width, p->width);
        int64_t count = p->first_chunk + chunk + 1;
        for (int level = 1; level < LEVELS && count % TBE_CHUNK_TERMS == 0; level++) {
            move_into(p->levels[level], p->levels[level - 1], p->width);
            count /= TBE_CHUNK_TERMS;
        }
    }
}

/* Not inlined, so that its list is not on the stack beside sum_chunks'. */
__attribute__((noinline)) static void store_panel(panel *p) {
    for (int level = 1; level < LEVELS; level++) {
        move_into(p->levels[level], p->levels[level - 1], p->width);
    }
    tbe_sum_format format = p->summation->format;
    format.source = TBE_FP32;
    tbe_sum_list list;
    tbe_list_init(&list, p->summation->kernels, format);
    tbe_list_set_width(&list, p->width);
    tbe_list_add_row(&list, p->levels[LEVELS - 1], 1.0F,
                     p->sum->target + p->column * tbe_dtype_bytes(format.target),
                     tbe_bag_divisor(p->sum->pooling, p->used));
    tbe_list_flush(&list);
}

static void sum_panel(tbe_summation *summation, const tbe_long_sum *sum, int64_t column,
                      const tbe_threads *threads, float *chunk_sums, int64_t round_floats) {
    panel p = {summation, sum, column, tbe_min(PANEL_COLUMNS, sum->width - column),
               .chunk_sums = chunk_sums};
    const int64_t chunks = tbe_ceil_div(sum->end - sum->begin, TBE_CHUNK_TERMS);
    for (p.first_chunk = 0; p.first_chunk < chunks; p.first_chunk += p.round_chunks) {
        p.round_chunks = tbe_min(round_floats / p.width, chunks - p.first_chunk);
        tbe_run_range(threads, p.round_chunks, TBE_CHUNK_TERMS * tbe_row_cost(p.width), sum_chunks,
                      &p);
        combine_round(&p);
    }
    store_panel(&p);
    if (column == 0) { /* every panel meets the same ids */
        summation->bad_ids += p.bad;
    }
}

typedef struct panel_job {
    tbe_summation *summation;
    const tbe_long_sum *sum;
    const tbe_threads *threads;
} panel_job;

static void sum_panels(void *arg, int64_t first, int64_t end) {
    const panel_job *job = arg;
    float chunk_sums[UNSHARED_ROUND_FLOATS];
    for (int64_t index = first; index < end; index++) {
        sum_panel(job->summation, job->sum, index * PANEL_COLUMNS, &tbe_this_thread, chunk_sums,
                  UNSHARED_ROUND_FLOATS);
    }
}

static int64_t cost_of(const tbe_long_sum *sum) {
    return (int64_t)(sum->end - sum->begin) * tbe_row_cost(sum->width);
}

static int64_t panels_of(const tbe_long_sum *sum) {
    return tbe_ceil_div(sum->width, PANEL_COLUMNS);
}

static int64_t chunks_at_once(const tbe_long_sum *sum) {
    return tbe_min((sum->end - sum->begin) / TBE_CHUNK_TERMS,
                   ROUND_FLOATS / tbe_min(sum->width, PANEL_COLUMNS));
}

/* A task, for the sake of the default floating-point mode in which the chunks are combined. */
static void share_chunks(void *arg, int64_t task) {
    (void)task;
    const panel_job *job = arg;
    float chunk_sums[ROUND_FLOATS];
    for (int64_t index = 0; index < panels_of(job->sum); index++) {
        sum_panel(job->summation, job->sum, index * PANEL_COLUMNS, job->threads, chunk_sums,
                  ROUND_FLOATS);
    }
}

/* The threads share either the panels or each panel's chunks, whichever there are more of. */
static void share(tbe_summation *summation, const tbe_long_sum *sum, const tbe_threads *threads) {
    panel_job job = {summation, sum, threads};
    const int64_t panels = panels_of(sum);
    if (panels > chunks_at_once(sum)) {
        tbe_run_range(threads, panels, cost_of(sum) / panels, sum_panels, &job);
    } else {
        tbe_run_tasks(&tbe_this_thread, 1, share_chunks, &job);
    }
}

bool tbe_is_heavy_sum(const tbe_summation *summation, const tbe_long_sum *sum) {
    return cost_of(sum) > summation->plan.heavy_cost;
}

void tbe_compute_long_sum(tbe_summation *summation, const tbe_long_sum *sum) {
    sum_panels(&(panel_job){summation, sum, &tbe_this_thread}, 0, panels_of(sum));
}

void tbe_add_long_sum(tbe_summation *summation, const tbe_long_sum *sum) {
    if (tbe_is_heavy_sum(summation, sum)) {
        summation->postponed[summation->num_postponed++] = *sum;
    } else {
        tbe_compute_long_sum(summation, sum);
    }
}

static void compute_postponed(void *arg, int64_t index) {
    tbe_summation *summation = arg;
    tbe_compute_long_sum(summation, &summation->postponed[index]);
}

void tbe_run_summation(tbe_summation *summation, const tbe_threads *threads, tbe_task_fn task,
                       void *arg) {
    atomic_init(&summation->bad_ids, 0);
    atomic_init(&summation->num_postponed, 0);
    tbe_run_tasks(threads, summation->plan.num_tasks, task, arg);

    /* Sums too short to occupy the threads one at a time run side by side. */
    const int32_t count = summation->num_postponed;
    int32_t left = 0;
    for (int32_t i = 0; i < count; i++) {
        const tbe_long_sum sum = summation->postponed[i];
        const int64_t ways = tbe_min(tbe_max(panels_of(&sum), chunks_at_once(&sum)),
                                     tbe_task_count(threads, cost_of(&sum)));
        if (tbe_is_worth_sharing(threads, ways, count)) {
            share(summation, &sum, threads);
        } else {
            summation->postponed[left++] = sum;
        }
    }
    tbe_run_tasks(threads, left, compute_postponed, summation);
}
