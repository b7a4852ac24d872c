#include "cpu/step/bound.h"

#include "cpu/kernels/kernels.h"
#include "cpu/shared/tasks.h"

typedef struct bounding {
    const tbe_layout *layout;
    const tbe_rule *rule;
    const tbe_source *source;
    int64_t num_ids;
    _Atomic uint32_t upstream; /* the bits of the largest magnitudes */
    _Atomic uint32_t factor;
    bool is_usable;
} bounding;

static void scan(const bounding *job, _Atomic uint32_t *largest, const void *values, int64_t first,
                 int64_t count, tbe_dtype dtype) {
    if (count > 0) {
        const char *start = (const char *)values + first * tbe_dtype_bytes(dtype);
        tbe_raise_to(largest, tbe_magnitude_bits(job->layout->backend->kernels->largest_magnitude(
                                  start, count, dtype)));
    }
}

static void scan_rows(void *arg, int64_t first, int64_t end) {
    bounding *job = arg;
    const tbe_matrix *upstream = &job->source->upstream;
    const int64_t width = job->layout->output_width;
    const int64_t stride = job->source->lookup.row_stride;
    const int64_t at_once = stride == width ? end - first : 1;
    for (int64_t row = first; row < end; row += at_once) {
        scan(job, &job->upstream, upstream->data, row * stride, at_once * width, upstream->dtype);
    }
}

static void scan_blocks(void *arg, int64_t first, int64_t end) {
    bounding *job = arg;
    const tbe_matrix *upstream = &job->source->upstream;
    for (int64_t k = first; k < end; k++) {
        const tbe_block block = tbe_block_at(&job->source->lookup, k);
        scan(job, &job->upstream, upstream->data, block.output_start,
             (block.end_bag - block.first_bag) * block.output_step, upstream->dtype);
    }
}

static void scan_sample_weights(void *arg, int64_t first, int64_t end) {
    bounding *job = arg;
    scan(job, &job->factor, job->source->lookup.sample_weights, first, end - first, TBE_FP32);
}

static void scan_source(bounding *job, const tbe_threads *threads) {
    const tbe_layout *layout = job->layout;
    const tbe_lookup *lookup = &job->source->lookup;
    if (lookup->block_bag_starts) {
        const int64_t bags = lookup->num_bags / lookup->num_blocks + 1;
        tbe_run_range(threads, lookup->num_blocks, bags * tbe_row_cost(layout->widest), scan_blocks,
                      job);
    } else {
        tbe_run_range(threads, layout->is_pooled ? lookup->batch_size : lookup->num_ids,
                      tbe_row_cost(layout->output_width), scan_rows, job);
    }
    if (lookup->sample_weights) {
        tbe_run_range(threads, lookup->num_ids, sizeof(float), scan_sample_weights, job);
    }
}

/* A task, for the sake of the default floating-point mode. */
static void judge(void *arg, int64_t task) {
    (void)task;
    bounding *job = arg;
    job->is_usable =
        tbe_bound_is_usable(job->rule->algorithm, tbe_bits_float(job->upstream),
                            tbe_bits_float(job->factor), job->num_ids, job->rule->scale);
}

bool tbe_is_surely_usable(const tbe_call *call, const tbe_sources *sources, const tbe_rule *rule) {
    /* A mean only makes a factor smaller. */
    bounding job = {call->layout, rule, .num_ids = sources->num_ids,
                    .factor = tbe_float_bits(1.0F)};
    for (job.source = sources->each; job.source < sources->each + sources->count; job.source++) {
        scan_source(&job, &call->threads);
    }
    tbe_run_tasks(&tbe_this_thread, 1, judge, &job);
    return job.is_usable;
}
