/* Timing on a GPU, between two events on the default stream. docs/cuda.md gives the method. */
#include "gpu.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>

#include "traffic.h"

enum { WARM, FLUSHED, CACHE_STATES };
enum { PASSES = 3, FLUSHES = 5 };
static const operation passes[PASSES] = {FORWARD, BACKWARD, ACCUMULATE};

/* In sizes of the L2 cache. */
enum { FLUSH_SIZE = 4, COPY_SIZE = 20 };

const char gpu_legend[] =
    "Times are medians in microseconds between CUDA events, on fresh ids each call.\n"
    "l2           warm follows the same call on other ids; flushed, a read of 4 times the cache\n"
    "*_pct        bytes moved per second, as a share of copy_gbs; cached rows can take it past "
    "100\n"
    "backward     clears the whole dense gradient; accumulate touches the batch's rows alone\n"
    "copy_gbs     a device-to-device copy in the same rounds, in GB read and written per second\n";

static void require_cuda(cudaError_t error) {
    if (error != cudaSuccess) {
        die(cudaGetErrorString(error));
    }
}

double gpu_bytes_in_use(void) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    require_cuda(cudaMemGetInfo(&free_bytes, &total_bytes));
    return (double)(total_bytes - free_bytes);
}

/* A lookup of every row of a table of its own. A memset would leave the cache dirty, and the timed
 * call would pay for writing it back. */
typedef struct flusher {
    workload shape;
    model model;
    feed feed;
} flusher;

static void open_flusher(flusher *f, const options *chosen, int64_t cache_bytes) {
    enum { WIDTH = 256, LENGTH = 64 };
    const int64_t bags = FLUSH_SIZE * cache_bytes / ((int64_t)WIDTH * LENGTH * 4) + 1;
    f->shape = (workload){
        .tables = 1, .rows = {1, {bags * LENGTH}}, .dims = {1, {WIDTH}}, .lengths = {1, {LENGTH}}};
    f->model = describe_model(&f->shape, chosen, TBE_FP32);
    f->feed = describe_feed(&f->model, bags, false);
    add_weights(&f->model, NULL);
    allocate_feed(&f->feed);
    refill(&f->feed);
    for (int64_t i = 0; i < bags * LENGTH; i++) {
        f->feed.drawn_ids[i] = i;
    }
    require(tbe_buffer_write(f->model.layout, f->feed.ids, 0, f->feed.drawn_ids, f->feed.ids.bytes,
                             NULL));
}

typedef struct track {
    struct cudaDeviceProp card;
    model model;
    feed timed;
    feed warming;
    flusher flusher;
    tbe_buffer copied; /* one half to the other */
    cudaEvent_t start;
    cudaEvent_t stop;
    double times[CACHE_STATES][PASSES][MAX_ROUNDS];
    double copy_times[MAX_ROUNDS];
} track;

static double stop_clock(const track *t) {
    float milliseconds = 0;
    require_cuda(cudaEventRecord(t->stop, NULL));
    require_cuda(cudaEventSynchronize(t->stop));
    require_cuda(cudaEventElapsedTime(&milliseconds, t->start, t->stop));
    return 1e3 * milliseconds;
}

/* One flush would do for the cache. The others keep the GPU busy until the host has queued it all.
 */
static double time_pass(track *t, operation pass, int cache) {
    refill(&t->timed);
    for (int i = 0; i < FLUSHES; i++) {
        run_forward(&t->flusher.feed, NULL);
    }
    if (cache == WARM) {
        run_pass(&t->warming, pass, NULL);
    }
    require_cuda(cudaEventRecord(t->start, NULL));
    run_pass(&t->timed, pass, NULL);
    const double time = stop_clock(t);
    check_feed(&t->timed);
    return time;
}

static double time_copy(const track *t) {
    const size_t half = t->copied.bytes / 2;
    run_forward(&t->flusher.feed, NULL);
    require_cuda(cudaEventRecord(t->start, NULL));
    require_cuda(cudaMemcpyAsync(t->copied.data, (char *)t->copied.data + half, half,
                                 cudaMemcpyDeviceToDevice, NULL));
    return stop_clock(t);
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
        printf("GPU 0: %s\n", t->card.name);
    }
    const double *sorted = t->times[cache][0];
    print_row(r, (const cell[]){{"shape", .text = m->shape->name},
                                {"card", .text = t->card.name, .json_only = true},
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
    require_cuda(cudaGetDeviceProperties(&t->card, 0));
    t->timed = t->warming = describe_feed(&t->model, shape->batch, !shape->forward_only);
    t->warming.state = ~t->timed.state;
    add_weights(&t->model, NULL);
    if (!shape->forward_only) {
        add_gradient(&t->model);
    }
    allocate_feed(&t->timed);
    allocate_feed(&t->warming);
    open_flusher(&t->flusher, chosen, t->card.l2CacheSize);
    require(
        tbe_buffer_alloc(t->model.layout, (size_t)t->card.l2CacheSize * 2 * COPY_SIZE, &t->copied));
    require_cuda(cudaEventCreate(&t->start));
    require_cuda(cudaEventCreate(&t->stop));
}

static void close_track(track *t) {
    require_cuda(cudaEventDestroy(t->stop));
    require_cuda(cudaEventDestroy(t->start));
    tbe_buffer_free(&t->copied);
    free_feed(&t->flusher.feed);
    free_model(&t->flusher.model);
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
