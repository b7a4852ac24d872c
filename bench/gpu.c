/* The speed benchmark on a GPU. docs/gpu-check.md gives the method. */
#include "gpu.h"

#include <math.h>
#include <stdio.h>

#include "stopwatch.h"
#include "traffic.h"

enum { WARM, FLUSHED, CACHE_STATES };
enum { PASSES = 3 };
static const operation passes[PASSES] = {FORWARD, BACKWARD, ACCUMULATE};

/* In sizes of the L2 cache. */
enum { COPY_SIZE = 20 };

const char gpu_legend[] =
    "Times are medians in microseconds between CUDA events, on fresh ids each call.\n"
    "l2           warm follows the same call on other ids; flushed, a read of 4 times the cache\n"
    "*_pct        bytes moved per second, as a share of copy_gbs; cached rows can take it past "
    "100\n"
    "backward     clears the whole dense gradient; accumulate touches the batch's rows alone\n"
    "copy_gbs     a device-to-device copy in the same rounds, in GB read and written per second\n";

double gpu_bytes_in_use(void) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    require_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    return (double)(total_bytes - free_bytes);
}

typedef struct track {
    model model;
    feed timed;
    feed warming;
    stopwatch watch;
    tbe_buffer copied; /* one half to the other */
    double times[CACHE_STATES][PASSES][MAX_ROUNDS];
    double copy_times[MAX_ROUNDS];
} track;

static double time_pass(track *t, operation pass, int cache) {
    refill(&t->timed);
    flush_cache(&t->watch, FLUSHES_PER_CALL);
    if (cache == WARM) {
        run_pass(&t->warming, pass, NULL);
    }
    start_clock(&t->watch);
    run_pass(&t->timed, pass, NULL);
    const double time = stop_clock(&t->watch);
    check_feed(&t->timed);
    return time;
}

static double time_copy(const track *t) {
    const size_t half = t->copied.bytes / 2;
    flush_cache(&t->watch, 1);
    start_clock(&t->watch);
    require_cuda(cudaMemcpyAsync(t->copied.data, (char *)t->copied.data + half, half,
                                 cudaMemcpyDeviceToDevice, NULL));
    return stop_clock(&t->watch);
}

static void print_results(report *r, track *t, int cache, int num_passes) {
    const model *m = &t->model;
    const int64_t rounds = m->options->rounds;
    const double bytes_per_us = (double)t->copied.bytes / median(t->copy_times, rounds);
    double us[PASSES] = {NAN, NAN, NAN};
    double share[PASSES] = {NAN, NAN, NAN};
    for (int p = 0; p < num_passes; p++) {
        us[p] = median(t->times[cache][p], rounds);
        share[p] = 100 * bytes_moved(&t->timed, passes[p]) / us[p] / bytes_per_us;
    }
    if (r->rows == 0 && !r->json) {
        printf("GPU 0: %s\n", t->watch.card.name);
    }
    const double *sorted = t->times[cache][0];
    print_row(r, (const cell[]){{"shape", .text = m->shape->name},
                                {"card", .text = t->watch.card.name, .json_only = true},
                                {"dtype", .text = dtype_name(m->dtype), .json_only = true},
                                {"batch", .number = (double)m->shape->batch},
                                {"l2", .text = cache == WARM ? "warm" : "flushed"},
                                {"forward_us", .number = us[0], .decimals = 1},
                                {"forward_q1_us", .number = sorted[rounds / 4], .decimals = 1,
                                 .json_only = true},
                                {"forward_q3_us", .number = sorted[rounds * 3 / 4], .decimals = 1,
                                 .json_only = true},
                                {"forward_pct", .number = share[0], .decimals = 1},
                                {"backward_us", .number = us[1], .decimals = 1},
                                {"backward_pct", .number = share[1], .decimals = 1},
                                {"accumulate_us", .number = us[2], .decimals = 1},
                                {"accumulate_pct", .number = share[2], .decimals = 1},
                                {"copy_gbs", .number = bytes_per_us / 1e3, .decimals = 1},
                                {0}});
}

static void open_track(track *t, const workload *shape, const options *chosen) {
    t->model =
        describe_model(shape, chosen, chosen->dtype); /* first: it says why CUDA is missing */
    t->timed = t->warming = describe_feed(&t->model, shape->batch, !shape->forward_only);
    t->warming.state = ~t->timed.state;
    add_weights(&t->model, NULL);
    if (!shape->forward_only) {
        add_gradient(&t->model);
    }
    allocate_feed(&t->timed);
    allocate_feed(&t->warming);
    open_stopwatch(&t->watch, chosen);
    require(tbe_buffer_alloc(t->model.layout, (size_t)t->watch.card.l2CacheSize * 2 * COPY_SIZE,
                             &t->copied));
}

static void close_track(track *t) {
    tbe_buffer_free(&t->copied);
    close_stopwatch(&t->watch);
    free_feed(&t->warming);
    free_feed(&t->timed);
    free_model(&t->model);
}

void measure_on_gpu(report *r, const workload *shape, const options *chosen) {
    static track t;
    open_track(&t, shape, chosen);
    const int num_passes = shape->forward_only ? 1 : PASSES;
    for (int64_t round = 0; round < chosen->rounds; round++) {
        refill(&t.warming);
        for (int i = 0; i < CACHE_STATES * num_passes; i++) {
            const int cache = i / num_passes; /* warm first, which loads each kernel untimed */
            t.times[cache][i % num_passes][round] = time_pass(&t, passes[i % num_passes], cache);
        }
        t.copy_times[round] = time_copy(&t);
    }
    print_results(r, &t, WARM, num_passes);
    print_results(r, &t, FLUSHED, num_passes);
    close_track(&t);
}
