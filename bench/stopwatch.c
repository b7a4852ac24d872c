#include "stopwatch.h"

/* In sizes of the L2 cache. */
enum { FLUSH_SIZE = 4 };

void require_cuda(cudaError_t error) {
    if (error != cudaSuccess) {
        die(cudaGetErrorString(error));
    }
}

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

void open_stopwatch(stopwatch *watch, const options *chosen) {
    require_cuda(cudaGetDeviceProperties(&watch->card, 0));
    open_flusher(&watch->flusher, chosen, watch->card.l2CacheSize);
    require_cuda(cudaEventCreate(&watch->start));
    require_cuda(cudaEventCreate(&watch->stop));
}

void close_stopwatch(stopwatch *watch) {
    require_cuda(cudaEventDestroy(watch->stop));
    require_cuda(cudaEventDestroy(watch->start));
    free_feed(&watch->flusher.feed);
    free_model(&watch->flusher.model);
}

void flush_cache(const stopwatch *watch, int64_t times) {
    for (int64_t i = 0; i < times; i++) {
        run_forward(&watch->flusher.feed, NULL);
    }
}

void start_clock(const stopwatch *watch) { require_cuda(cudaEventRecord(watch->start, NULL)); }

double stop_clock(const stopwatch *watch) {
    float milliseconds = 0;
    require_cuda(cudaEventRecord(watch->stop, NULL));
    require_cuda(cudaEventSynchronize(watch->stop));
    require_cuda(cudaEventElapsedTime(&milliseconds, watch->start, watch->stop));
    return 1e3 * milliseconds;
}
