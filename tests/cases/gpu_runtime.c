/* What only the emulator can show: a runtime that fails, a second GPU, and an attached profiler. */
#include <string.h>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include "emulator/controls.h"
#include "support/on_device.h"
#include "support/training.h"

static fixture *hot_rows(void) {
    problem p = {.dtype = TBE_FP16};
    add_table(&p, 2, 8, TBE_POOL_MEAN);
    fill_batch(&p, 6, 100);
    return verify(&p);
}

static void hot_calls_with_a_record_only_queue_work(void) {
    const fixture *host = hot_rows();
    fixture *f = move_to_device(host, host->layout);
    const int64_t allocations = emulator_live_allocations();
    EXPECT_OK(run_forward(f));
    EXPECT_EQUAL(emulator_queued_work(), 1);
    EXPECT_OK(run_backward(f));
    EXPECT(emulator_queued_work() > 1);
    EXPECT_EQUAL(emulator_live_allocations(), allocations);
    EXPECT_OK(read_faults(f));
    EXPECT_EQUAL(emulator_queued_work(), 0);
}

/* In the last size the emulator queues CUB's sort as one. programs/cub_sort.cu counts its 6 to 12.
 */
static void small_backward_takes_few_stream_operations(void) {
    static const struct {
        int64_t ids, operations[3]; /* for each of the kinds below */
    } sizes[] = {{256, {4, 4, 7}},
                 {1024, {5, 5, 8}},
                 {1025, {6, 6, 9}},
                 {65536, {6, 6, 9}},
                 {65537, {7, 6, 9}}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        problem p = {.dtype = TBE_FP16};
        add_table(&p, 5000, 1, TBE_POOL_SUM);
        fill_batch(&p, sizes[i].ids, 1);
        fixture *f = move_to_device(open_fixture(&p), open_layout(&p));
        tbe_sparse_gradient sparse = *new_sparse_gradient(f->layout, p.ids.count);
        sparse.starts = open_buffer(f->layout, sparse.starts.bytes);
        sparse.rows = open_buffer(f->layout, sparse.rows.bytes);
        sparse.values = open_buffer(f->layout, sparse.values.bytes);
        const tbe_gradients kinds[] = {
            {sizeof kinds[0], .tables = f->gradients.tables},
            {sizeof kinds[0], .tables = f->gradients.tables, .mode = TBE_ACCUMULATE},
            {sizeof kinds[0], .sparse = &sparse}};
        for (int64_t k = 0; k < COUNT(kinds); k++) {
            f->gradients = kinds[k];
            EXPECT_OK(run_backward(f));
            EXPECT_EQUAL(emulator_queued_work(), sizes[i].operations[k]);
            EXPECT_OK(read_faults(f));
        }
        release_fixtures();
    }
}

/* Without max or lengths, such a backward takes 5 with its per-sample weights' gradient. */
static void maxima_take_a_launch_and_lengths_one_for_every_128_features(void) {
    static const struct {
        int64_t features, maxima, forward, backward;
    } sizes[] = {{128, 0, 1, 5}, {129, 0, 2, 6}, {2, 2, 1, 6}, {2, 1, 2, 6}, {129, 1, 4, 8}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        problem p = {.dtype = TBE_FP16};
        int64_t lengths[MAX_TABLES];
        for (int64_t t = 0; t < sizes[i].features; t++) {
            add_table(&p, 5, 1, t < sizes[i].maxima ? TBE_POOL_MAX : TBE_POOL_SUM);
            lengths[t] = 1;
        }
        fill_fixed_bags(&p, 1, (int_list){lengths, p.num_features});
        fixture *f = move_to_device(open_fixture(&p), open_layout(&p));
        f->batch.offsets64 = NULL;
        EXPECT_OK(run_forward(f));
        EXPECT_EQUAL(emulator_queued_work(), sizes[i].forward);
        EXPECT_OK(read_faults(f));
        EXPECT_OK(run_backward(f));
        EXPECT_EQUAL(emulator_queued_work(), sizes[i].backward);
        EXPECT_OK(read_faults(f));
        release_fixtures();
    }
}

static void fused_calls_take_two_stream_operations_for_each_micro_batch(void) {
    enum { MOST = 40 };
    static const struct {
        int64_t count, ids, operations;
    } sizes[] = {{1, 32, 8},    {1, 256, 8},   {1, 1024, 9},
                 {1, 1025, 10}, {2, 1025, 12}, {MOST, 100, 88}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        const int64_t count = sizes[i].count;
        problem p = {.dtype = TBE_FP16};
        add_table(&p, 5000, 1, TBE_POOL_SUM);
        fill_batch(&p, sizes[i].ids, 1);
        fixture *f = move_to_device(open_fixture(&p), open_layout(&p));
        tbe_micro_batch list[MOST];
        for (int64_t k = 0; k < count; k++) {
            list[k] = (tbe_micro_batch){&f->batch, &f->upstream};
        }
        size_t bytes = 0;
        EXPECT_OK(tbe_fused_workspace_bytes(f->layout, count, count * p.ids.count,
                                            count * num_bags(&p), &bytes));
        f->context.workspace = open_buffer(f->layout, bytes);
        const tbe_optimizer sgd = {sizeof sgd, .steps = open_buffer(f->layout, sizeof(int64_t))};
        tbe_norms *norms = open_buffer(f->layout, sizeof *norms).data;
        const int64_t allocations = emulator_live_allocations();
        EXPECT_OK(tbe_fused_step(f->layout, f->weights, list, count, &sgd, &f->context));
        EXPECT_EQUAL(emulator_queued_work(), sizes[i].operations);
        EXPECT_OK(read_faults(f));
        EXPECT_OK(tbe_gradient_norms(f->layout, list, count, NULL, norms, &f->context));
        EXPECT_EQUAL(emulator_queued_work(), sizes[i].operations - 1);
        EXPECT_EQUAL(emulator_live_allocations(), allocations);
        EXPECT_OK(read_faults(f));
        release_fixtures();
    }
}

/* Rows of 16 lanes, so 8 groups to a block. The emulated GPU is full at 128 such bags. */
static void forward_spreads_long_bags_and_packs_short_ones(void) {
    static const struct {
        int64_t batch, length, blocks;
    } sizes[] = {{8, 256, 1},  {8, 257, 2},   {8, 2048, 8}, {8, 2049, 16},
                 {2, 9000, 8}, {64, 257, 16}, {65, 257, 9}, {128, 257, 16},
                 {255, 1, 32}, {256, 1, 16},  {256, 5, 32}, {1024, 1, 16}};
    for (int64_t i = 0; i < COUNT(sizes); i++) {
        test_note("%" PRId64 " bags of %" PRId64, sizes[i].batch, sizes[i].length);
        problem p = {.dtype = TBE_FP16};
        add_table(&p, 9, 128, TBE_POOL_SUM);
        fill_batch(&p, sizes[i].batch, sizes[i].length);
        EXPECT_OK(run_forward(open_forward_fixture(&p)));
        EXPECT_EQUAL(emulator_latest_blocks(), sizes[i].blocks);
    }
}

static void ordinary_memory_serves_a_gpu_that_reaches_it(void) {
    static int64_t ids[600]; /* not guarded, so the mirror leaves it on the host */
    const fixture *host = hot_rows();
    fixture *f = move_to_device(host, host->layout);
    f->batch.ids64 = memcpy(ids, host->batch.ids64, sizeof ids);
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "batch.ids is host memory");
    emulator_reach_host_memory(true);
    run_both(f);
    emulator_reach_host_memory(false);
    expect_same_results(fetch_results(f, host), host);
}

static void second_gpu_is_used_and_the_current_one_restored(void) {
    const fixture *host = hot_rows();
    tbe_layout_spec spec = spec_of(&host->problem, TBE_DEVICE_CUDA);
    for (spec.device_index = 0; spec.device_index < EMULATED_GPUS; spec.device_index++) {
        int current = 1 - spec.device_index;
        EXPECT_CUDA(cudaSetDevice(current));
        fixture *f = move_to_device(host, open_layout_of(spec));
        run_both(f);
        expect_same_results(fetch_results(f, host), host);
        EXPECT_OK(tbe_export_table(f->layout, f->weights, 0, &f->output, NULL));
        EXPECT_OK(tbe_init_normal(f->layout, f->weights, 0, 1, 0, 1, NULL));
        if (spec.device_index == 1) {
            EXPECT_ERROR(tbe_forward(host->layout, f->weights, &f->batch, &f->output, NULL),
                         TBE_INVALID_ARGUMENT, "is on GPU 1, and the layout is on GPU 0");
            EXPECT_ERROR(tbe_export_table(host->layout, host->weights, 0, &f->output, NULL),
                         TBE_INVALID_ARGUMENT, "target is on GPU 1");
        }
        EXPECT_CUDA(cudaGetDevice(&current));
        EXPECT_EQUAL(current, 1 - spec.device_index);
    }
}

/* Every kind of call on a new layout, up to the first failure. `calls` counts the runtime's calls
 * before the clean-up, whose failures nobody could be told of. */
static tbe_status use_everything(const fixture *device, int64_t *calls) {
    static float row[8];
    const tbe_const_matrix source = {sizeof source, TBE_FP32, row, sizeof row, 0};
    const tbe_layout_spec spec = spec_of(&device->problem, TBE_DEVICE_CUDA);
    fixture f = *device;
    tbe_status status = tbe_layout_create(&spec, &f.layout);
    f.weights = (tbe_buffer){0};
    status = status ? status : tbe_buffer_alloc(f.layout, device->weights.bytes, &f.weights);
    status = status ? status : tbe_init_uniform(f.layout, f.weights, 0, 1, 0, 1, NULL);
    status =
        status ? status : tbe_import_rows(f.layout, f.weights, 0, LIST(1).at, 1, &source, NULL);
    status = status ? status : run_zeroing(&f);
    status = status ? status : read_faults(&f);
    f.context.fault_record = (tbe_buffer){0};
    status = status ? status : run_forward(&f);
    status = status ? status : run_backward(&f);
    *calls = emulator_calls_seen();
    tbe_buffer_free(&f.weights);
    tbe_layout_destroy(f.layout);
    return status;
}

static void each_failure_of_the_runtime_is_reported_and_leaks_nothing(void) {
    static const cudaError_t errors[] = {cudaErrorUnknown, cudaErrorMemoryAllocation};
    const fixture *host = hot_rows();
    const fixture *f = move_to_device(host, host->layout);
    const int64_t allocations = emulator_live_allocations();
    int64_t calls = 0;
    int64_t reached = 0;
    emulator_fail_call(-1, cudaSuccess);
    EXPECT_OK(use_everything(f, &calls));
    for (int64_t i = 0; i < calls * COUNT(errors); i++) {
        const cudaError_t error = errors[i / calls];
        test_note("call %" PRId64 " fails with %d", i % calls, error);
        emulator_fail_call(i % calls, error);
        const tbe_status status = use_everything(f, &reached);
        EXPECT(status == TBE_UNSUPPORTED ||
               status == (i < calls ? TBE_DEVICE_ERROR : TBE_OUT_OF_MEMORY));
        EXPECT_THAT(strstr(tbe_last_error(), cudaGetErrorString(error)), "%s", tbe_last_error());
        EXPECT_CUDA(cudaGetLastError());
        EXPECT_EQUAL(emulator_live_allocations(), allocations);
    }
    EXPECT_OK(use_everything(f, &calls));
}

/* Its kernels would write to a record that the next caller has borrowed. The last two calls of the
 * runtime are the copy of the record and the wait. */
static void failed_call_without_a_record_leaves_nothing_queued(void) {
    const fixture *host = hot_rows();
    fixture *f = move_to_device(host, host->layout);
    f->context.fault_record = (tbe_buffer){0};
    emulator_fail_call(-1, cudaSuccess);
    EXPECT_OK(run_backward(f));
    emulator_fail_call(emulator_calls_seen() - 3, cudaErrorUnknown);
    EXPECT_ERROR(run_backward(f), TBE_DEVICE_ERROR, "launch a kernel");
    EXPECT_EQUAL(emulator_queued_work(), 0);
}

static void auto_says_why_a_gpu_is_unusable(void) {
    static const struct {
        int64_t call;
        cudaError_t error;
        const char *reason;
    } causes[] = {{0, cudaErrorInsufficientDriver, "there is no NVIDIA driver"},
                  {0, cudaErrorNoDevice, "CUDA is unavailable: emulated error 100"},
                  {2, cudaErrorNoKernelImageForDevice, "GPU 0 cannot load the kernels"}};
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    for (int64_t i = 0; i < COUNT(causes); i++) {
        emulator_fail_call(causes[i].call, causes[i].error);
        const tbe_layout *layout = open_layout_of(spec_of(&p, TBE_DEVICE_AUTO));
        EXPECT_EQUAL(tbe_layout_device(layout), TBE_DEVICE_CPU);
        EXPECT(strstr(tbe_fallback_reason(layout), causes[i].reason));
    }
}

/* NVTX attaches to this profiler, as it is linked into the program. */
static _Thread_local int open_ranges;
static _Thread_local const char *latest_range = "";

static int push_range(const char *name) {
    latest_range = name;
    return open_ranges++;
}

static int pop_range(void) { return --open_ranges; }

static int attach_profiler(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table = NULL;
    unsigned int size = 0;
    EXPECT(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size));
    *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push_range;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop_range;
    return 1;
}

NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = attach_profiler;

static void expect_range(tbe_status status, const char *name) {
    EXPECT_OK(status);
    EXPECT_THAT(strcmp(latest_range, name) == 0 && open_ranges == 0, "the range is %s",
                latest_range);
}

static void profiler_sees_a_range_round_each_call(void) {
    const fixture *host = hot_rows();
    fixture *f = move_to_device(host, host->layout);
    expect_range(run_forward(f), "tbe_forward");
    expect_range(run_backward(f), "tbe_backward");
    expect_range(run_zeroing(f), "tbe_zero_gradient_rows");
    expect_range(tbe_init_uniform(f->layout, f->weights, 0, 1, 0, 1, NULL), "tbe_init_uniform");
    expect_range(tbe_export_table(f->layout, f->weights, 0, &f->output, NULL), "tbe_export");
}

const test_case gpu_runtime_cases[] = {
    CASE(hot_calls_with_a_record_only_queue_work),
    CASE(small_backward_takes_few_stream_operations),
    CASE(maxima_take_a_launch_and_lengths_one_for_every_128_features),
    CASE(fused_calls_take_two_stream_operations_for_each_micro_batch),
    CASE(forward_spreads_long_bags_and_packs_short_ones),
    CASE(ordinary_memory_serves_a_gpu_that_reaches_it),
    CASE(second_gpu_is_used_and_the_current_one_restored),
    CASE(each_failure_of_the_runtime_is_reported_and_leaks_nothing),
    CASE(failed_call_without_a_record_leaves_nothing_queued),
    CASE(auto_says_why_a_gpu_is_unusable),
    CASE(profiler_sees_a_range_round_each_call),
    {0},
};
