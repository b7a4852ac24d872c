/* The norms of a gradient that is never stored. */
#include "cpu/kernels/kernels.h"
#include "cpu/operations.h"
#include "cpu/step/unstored.h"

typedef struct measuring {
    const tbe_layout *layout;
    float scale;
    _Atomic uint64_t significands[TBE_EXPONENTS];
    _Atomic uint32_t largest;
    tbe_norms *norms;
} measuring;

static void measure_rows(void *arg, const tbe_summed_rows *summed) {
    measuring *job = arg;
    float squares[TBE_MAX_SUMMED_ROWS];
    const tbe_square_job rows = {summed->sums, squares, summed->count,
                                 job->layout->tables[summed->table].width, job->scale};
    tbe_raise_to(&job->largest,
                 tbe_magnitude_bits(job->layout->backend->kernels->square_rows(&rows)));
    /* Added up here first, as the rows share a few exponents and atomics are slow. */
    uint64_t significands[TBE_EXPONENTS] = {0};
    for (int64_t i = 0; i < summed->count; i++) {
        significands[tbe_exponent_of(squares[i])] += tbe_significand_of(squares[i]);
    }
    for (int64_t i = 0; i < summed->count; i++) {
        const int exponent = tbe_exponent_of(squares[i]);
        if (significands[exponent] != 0) {
            job->significands[exponent] += significands[exponent];
            significands[exponent] = 0;
        }
    }
}

/* A task, for the sake of the default floating-point mode. */
static void conclude(void *arg, int64_t task) {
    (void)task;
    const measuring *job = arg;
    tbe_norm_tally tally = {.largest = job->largest};
    for (int exponent = 0; exponent < TBE_EXPONENTS; exponent++) {
        tally.significands[exponent] = job->significands[exponent];
    }
    *job->norms = tbe_tallied_norms(&tally, job->scale);
}

tbe_report tbe_cpu_gradient_norms(const tbe_call *call, const tbe_sources *sources,
                                  const char *weights, const float *scale, tbe_norms *norms) {
    tbe_unstored gradient;
    const tbe_report report = tbe_group_sources(&gradient, call, sources, weights);
    if (report.status == TBE_OK) {
        measuring job = {call->layout, scale ? *scale : 1.0F, .norms = norms};
        tbe_visit_rows(&gradient, measure_rows, &job);
        tbe_run_tasks(&tbe_this_thread, 1, conclude, &job);
    }
    return report;
}
