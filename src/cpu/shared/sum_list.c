#include "cpu/shared/sum_list.h"

#include "core/formats.h"

void tbe_list_init(tbe_sum_list *list, const tbe_kernels *kernels, tbe_sum_format format) {
    list->kernels = kernels;
    list->format = format;
    list->num_terms = 0;
    list->num_sums = 0;
    list->num_runs = 1;
    list->is_fetched = false;
    list->runs[0].shape = tbe_whole_rows(0, format.source);
    list->runs[0].first_sum = 0;
}

void tbe_list_begin_run(tbe_sum_list *list, tbe_term_shape shape) {
    if (list->num_runs == TBE_LIST_RUNS) {
        tbe_list_flush(list);
    }
    if (list->runs[list->num_runs - 1].first_sum < list->num_sums) {
        list->runs[list->num_runs++].first_sum = list->num_sums;
    }
    list->runs[list->num_runs - 1].shape = shape;
    list->format.source = shape.dtype;
}

static void prefetch_first_rows(const tbe_sum_list *list) {
    const tbe_term_shape shape = list->runs[0].shape;
    const int64_t bytes = tbe_primed_bytes(tbe_row_size(shape.width, shape.dtype));
    const int64_t terms =
        tbe_min(list->num_terms, tbe_prefetch_distance(tbe_row_size(shape.width, shape.dtype)));
    for (int32_t term = 0; term < terms; term++) {
        tbe_prefetch_bytes(list->rows[term], bytes, tbe_is_quantised(shape.dtype));
    }
}

static void run_kernel(tbe_sum_list *list) {
    const tbe_sum last = list->sums[list->num_sums - 1];
    const char *last_row = list->num_terms > 0 ? list->rows[list->num_terms - 1] : last.target;
    for (int i = 0; i < TBE_LOOKAHEAD; i++) {
        list->rows[list->num_terms + i] = last_row;
    }
    for (int i = 0; i < TBE_SUMS_AHEAD; i++) {
        list->sums[list->num_sums + i] = last;
    }
    if (!list->is_fetched) {
        prefetch_first_rows(list);
    }
    for (int32_t run = 0; run < list->num_runs; run++) {
        const int32_t first = list->runs[run].first_sum;
        const int32_t end =
            run + 1 < list->num_runs ? list->runs[run + 1].first_sum : list->num_sums;
        const tbe_term_shape shape = list->runs[run].shape;
        tbe_sum_job job = {.rows = list->rows,
                           .factors = list->factors,
                           .winners = list->winners,
                           .sums = list->sums + first,
                           .num_sums = end - first,
                           .first_term = first > 0 ? list->sums[first - 1].end_term : 0,
                           .width = shape.width,
                           .scaling_byte = shape.scaling_byte,
                           .distance =
                               list->is_fetched
                                   ? TBE_MIN_ROWS_AHEAD
                                   : tbe_prefetch_distance(tbe_row_size(shape.width, shape.dtype)),
                           .format = list->format};
        job.format.source = shape.dtype;
        (job.format.has_winners ? list->kernels->sum_won_rows : list->kernels->sum_rows)(&job);
    }
}

void tbe_list_flush(tbe_sum_list *list) {
    if (list->num_sums > 0) {
        run_kernel(list);
    }
    list->runs[0].shape = list->runs[list->num_runs - 1].shape;
    list->num_runs = 1;
    list->num_terms = 0;
    list->num_sums = 0;
    list->is_fetched = false;
}
