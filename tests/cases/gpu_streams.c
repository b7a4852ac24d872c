/* Streams and graphs. A capture fails on any wait or allocation, so it also shows there is none. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <string.h>

#include "support/micro_batches.h"
#include "support/on_device.h"

/* Several of the small sort's tiles, and a table of hot rows. The larger capacity takes CUB's sort.
 */
enum { BATCH = 500, CAPACITY = 3 * BATCH * 8, LARGE_CAPACITY = 65537 };

/* Ragged bags, padded to a fixed number of ids. The seed changes the batch alone. */
static problem padded_batch(uint64_t seed, tbe_pooling pooling) {
    problem p = {.dtype = TBE_FP16, .seed = seed, .value = random_value};
    add_table(&p, 3, 16, pooling);
    add_table(&p, 900, 16, pooling == TBE_POOL_NONE ? pooling : TBE_POOL_SUM);
    add_feature(&p, 1, pooling);
    int64_t *offsets = guarded_sparse((int64_t)(3 * BATCH + 1) * 8);
    for (int bag = 0; bag < 3 * BATCH; bag++) {
        offsets[bag + 1] = offsets[bag] + random_below(&seed, 9);
    }
    p.offsets = (int_list){offsets, 3 * BATCH + 1};
    fill_ids(&p, CAPACITY);
    fill_sample_weights(&p);
    p.seed = 0;
    return p;
}

static problem partly_frozen_batch(uint64_t seed, tbe_pooling pooling) {
    problem p = padded_batch(seed, pooling);
    p.num_features--; /* the last feature gets a table of its own */
    add_table(&p, p.tables[1].rows, 16, pooling);
    set_dtype(&p, 2, TBE_INT8);
    return p;
}

static fixture *portable_results(const problem *p) {
    fixture *f = open_fixture(p);
    use_layout(f, open_portable_layout(p));
    run_both(f);
    return f;
}

static fixture *on_new_stream(const fixture *host, tbe_layout *layout) {
    fixture *f = move_to_device(host, layout);
    cudaStream_t stream = NULL;
    EXPECT_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    f->context.stream = stream;
    return f;
}

static void begin_capture(const fixture *f) {
    EXPECT_CUDA(cudaStreamBeginCapture(f->context.stream, cudaStreamCaptureModeGlobal));
}

static cudaGraphExec_t end_capture(const fixture *f, size_t *nodes) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    EXPECT_CUDA(cudaStreamEndCapture(f->context.stream, &graph));
    EXPECT_CUDA(cudaGraphGetNodes(graph, NULL, nodes));
    EXPECT_CUDA(cudaGraphInstantiate(&ready, graph, 0));
    EXPECT_CUDA(cudaGraphDestroy(graph));
    return ready;
}

static void replay(const fixture *f, cudaGraphExec_t graph, const fixture *batch) {
    replace_batch(f, batch);
    EXPECT_CUDA(cudaGraphLaunch(graph, f->context.stream));
}

static void graph_replays_with_new_ids_and_after_bad_ones(void) {
    for (tbe_pooling pooling = TBE_POOL_MEAN; pooling <= TBE_POOL_NONE; pooling++) {
        problem p = partly_frozen_batch(0, pooling);
        fixture *f = on_new_stream(open_fixture(&p), open_layout(&p));
        size_t nodes = 0;
        begin_capture(f);
        EXPECT_OK(run_zeroing(f));
        run_both(f);
        cudaGraphExec_t graph = end_capture(f, &nodes);
        for (uint64_t seed = 1; seed <= 2; seed++) {
            p = partly_frozen_batch(seed, pooling);
            const fixture *expected = portable_results(&p);
            replay(f, graph, expected);
            EXPECT_OK(read_faults(f));
            expect_same_results(fetch_results(f, expected), expected);

            int64_t *ids = (int64_t *)p.ids.at;
            ids[40] = ids[4000] = 1000 + (int64_t)seed;
            replay(f, graph, open_fixture(&p));
            ids[7] = ids[40] = -3;
            replay(f, graph, open_fixture(&p));
            EXPECT_ERROR(read_faults(f), TBE_BAD_ID, "at position 40");
            EXPECT_EQUAL(f->report.value, 1000 + seed);
            const tbe_buffer kept = fetch_results(f, expected)->gradients.tables;
            EXPECT(memcmp(kept.data, expected->gradients.tables.data, kept.bytes) == 0);
        }
        EXPECT_CUDA(cudaGraphExecDestroy(graph));
    }
}

static problem large_batch(void) {
    problem p = padded_batch(0, TBE_POOL_SUM);
    fill_ids(&p, LARGE_CAPACITY);
    fill_sample_weights(&p);
    return p;
}

/* In a process of its own or after the case above, this is also the first use of CUB's kernels,
 * which CUDA then has to load during the capture. */
static void graph_holds_cubs_sort_and_memory_of_its_own(void) {
    const problem p = large_batch();
    const fixture *expected = portable_results(&p);
    fixture *f = on_new_stream(expected, open_layout(&p));
    size_t nodes = 0;
    begin_capture(f);
    void *workspace = NULL;
    EXPECT_CUDA(cudaMallocAsync(&workspace, f->context.workspace.bytes, f->context.stream));
    f->context.workspace = (tbe_buffer){workspace, f->context.workspace.bytes, NULL};
    run_both(f);
    EXPECT_CUDA(cudaFreeAsync(workspace, f->context.stream));
    cudaGraphExec_t graph = end_capture(f, &nodes);
    replay(f, graph, expected);
    EXPECT_OK(read_faults(f));
    expect_same_results(fetch_results(f, expected), expected);
    EXPECT_CUDA(cudaGraphExecDestroy(graph));
}

/* A program that links the library statically shares the runtime's last error with it. */
static void callers_pending_error_stays_and_fails_no_call(void) {
    const problem p = large_batch();
    const fixture *expected = portable_results(&p);
    fixture *f = on_new_stream(expected, open_layout(&p));
    EXPECT_EQUAL(cudaSetDevice(1000), cudaErrorInvalidDevice);
    run_both(f);
    EXPECT_OK(read_faults(f));
    EXPECT_EQUAL(cudaGetLastError(), cudaErrorInvalidDevice);
    expect_same_results(fetch_results(f, expected), expected);
}

static void expect_same_buffer(const fixture *f, tbe_buffer device, tbe_buffer host) {
    void *fetched = guarded_alloc((int64_t)host.bytes);
    EXPECT_OK(tbe_buffer_read(f->layout, device, 0, fetched, host.bytes, &f->context));
    EXPECT(memcmp(fetched, host.data, host.bytes) == 0);
}

static void graph_of_a_training_step_counts_steps_and_skips_bad_batches(void) {
    problem p = padded_batch(0, TBE_POOL_MEAN);
    fixture *f = on_new_stream(open_fixture(&p), open_layout(&p));
    training *host = copy_training(begin_training(&p, TBE_ADAMW), open_portable_layout(&p));
    host->gradients =
        (tbe_gradients){sizeof(tbe_gradients), .sparse = new_sparse_gradient(f->layout, CAPACITY)};
    tbe_sparse_gradient sparse = *host->gradients.sparse;
    tbe_optimizer adamw = host->optimizer;
    tbe_buffer *const buffers[] = {&sparse.starts, &sparse.rows,    &sparse.values,
                                   &adamw.steps,   &adamw.momentum, &adamw.squares};
    for (int64_t i = 0; i < (int64_t)(sizeof buffers / sizeof(tbe_buffer *)); i++) {
        *buffers[i] = open_buffer(f->layout, buffers[i]->bytes);
    }
    f->gradients = (tbe_gradients){sizeof f->gradients, .sparse = &sparse};
    size_t nodes = 0;
    begin_capture(f);
    run_both(f);
    EXPECT_OK(tbe_step(f->layout, f->weights, &f->gradients, &adamw, &f->context));
    cudaGraphExec_t graph = end_capture(f, &nodes);
    for (uint64_t seed = 1; seed <= 4; seed++) {
        p = padded_batch(seed, TBE_POOL_MEAN);
        if (seed == 2) {
            ((int64_t *)p.ids.at)[40] = -1;
            replay(f, graph, open_fixture(&p));
            EXPECT_ERROR(read_faults(f), TBE_BAD_ID, "at position 40");
        } else {
            const fixture *batch = portable_results(&p);
            replay(f, graph, batch);
            EXPECT_OK(run_sparse_backward(batch, host->gradients.sparse));
            EXPECT_OK(run_step(host));
        }
    }
    EXPECT_OK(read_faults(f));
    expect_same_buffer(f, f->weights, host->weights);
    expect_same_buffer(f, adamw.steps, host->optimizer.steps);
    expect_same_buffer(f, adamw.squares, host->optimizer.squares);
    EXPECT_CUDA(cudaGraphExecDestroy(graph));
}

static void graph_of_a_fused_step_follows_the_learning_rate_on_the_device(void) {
    problem p = padded_batch(0, TBE_POOL_MEAN);
    fixture *f = on_new_stream(open_fixture(&p), open_layout(&p));
    fixture *second = move_to_device(open_fixture(&p), f->layout);
    second->context = f->context;
    const tbe_micro_batch list[] = {{&f->batch, &f->upstream}, {&second->batch, &second->upstream}};
    size_t bytes = 0;
    EXPECT_OK(tbe_fused_workspace_bytes(f->layout, 2, 2 * p.ids.count, 2 * num_bags(&p), &bytes));
    f->context.workspace = open_buffer(f->layout, bytes);
    training *host = copy_training(begin_training(&p, TBE_ROWWISE_ADAM), open_portable_layout(&p));
    const tbe_buffer rate = open_buffer(f->layout, sizeof(float));
    const tbe_buffer norms = open_buffer(f->layout, sizeof(tbe_norms));
    tbe_optimizer adam = host->optimizer;
    adam.steps = open_buffer(f->layout, adam.steps.bytes);
    adam.momentum = open_buffer(f->layout, adam.momentum.bytes);
    adam.squares = open_buffer(f->layout, adam.squares.bytes);
    adam.device_learning_rate = rate.data;
    size_t nodes = 0;
    begin_capture(f);
    EXPECT_OK(tbe_gradient_norms(f->layout, list, 2, NULL, norms.data, &f->context));
    EXPECT_OK(tbe_fused_step(f->layout, f->weights, list, 2, &adam, &f->context));
    cudaGraphExec_t graph = end_capture(f, &nodes);
    tbe_norms *expected = guarded_alloc(sizeof *expected);
    for (uint64_t seed = 1; seed <= 3; seed++) {
        const float scheduled = 0.1F / (float)seed;
        EXPECT_OK(tbe_buffer_write(f->layout, rate, 0, &scheduled, sizeof scheduled, &f->context));
        micro_batches m = {0};
        for (uint64_t i = 0; i < 2; i++) {
            p = padded_batch(10 * seed + i, TBE_POOL_MEAN);
            ((int64_t *)p.ids.at)[40] = seed == 2 && i == 1 ? -1 : 0;
            add_micro_batch(&m, &p);
        }
        replace_batch(second, m.each[1]);
        replay(f, graph, m.each[0]);
        host->optimizer.learning_rate = scheduled;
        const tbe_status status = seed == 2 ? TBE_BAD_ID : TBE_OK;
        EXPECT_EQUAL(read_faults(f), status);
        EXPECT_EQUAL(run_norms(host, &m, expected), status);
        EXPECT_EQUAL(run_fused_step(host, &m), status);
        expect_same_buffer(f, norms, (tbe_buffer){expected, sizeof *expected, NULL});
        expect_same_buffer(f, f->weights, host->weights);
    }
    expect_same_buffer(f, adam.steps, host->optimizer.steps);
    expect_same_buffer(f, adam.squares, host->optimizer.squares);
    EXPECT_CUDA(cudaGraphExecDestroy(graph));
}

static void forward_is_one_launch_and_keeps_no_host_pointer(void) {
    enum { TABLES = 128 }; /* the most blocks of a variable batch that one launch holds */
    for (int is_variable = 0; is_variable < 2; is_variable++) {
        problem p = {.dtype = TBE_FP16};
        int64_t *starts = guarded_alloc((int64_t)(TABLES + 1) * 8);
        for (int64_t t = 0; t < TABLES; t++) {
            add_table(&p, 5, 1 + t, TBE_POOL_SUM);
            set_dtype(&p, t, (tbe_dtype)(t % (TBE_INT4 + 1)));
            starts[t] = t * TABLES;
        }
        fill_batch(&p, 1, 1);
        if (is_variable) {
            p.block_bag_starts = p.offsets;
            p.block_output_starts = (int_list){starts, TABLES};
        }
        const fixture *expected = portable_results(&p);
        fixture *f = on_new_stream(expected, open_layout(&p));
        starts = guarded_copy(starts, (int64_t)TABLES * 8);
        f->batch.block_output_starts = is_variable ? starts : NULL;
        size_t nodes = 0;
        begin_capture(f);
        EXPECT_OK(run_forward(f));
        cudaGraphExec_t graph = end_capture(f, &nodes);
        EXPECT_EQUAL(nodes, 1);
        memset(starts, 0, (size_t)TABLES * 8);
        replay(f, graph, expected);
        EXPECT(memcmp(fetch_results(f, expected)->output.data, expected->output.data,
                      f->output.bytes) == 0);
        EXPECT_CUDA(cudaGraphExecDestroy(graph));
    }
}

static void graph_keeps_bag_lengths_and_finds_new_winners(void) {
    problem p = {.dtype = TBE_FP16};
    add_table(&p, 900, 16, TBE_POOL_MAX);
    add_table(&p, 3, 16, TBE_POOL_MEAN);
    int64_t lengths[] = {5, 2};
    fill_fixed_bags(&p, BATCH, (int_list){lengths, COUNT(lengths)});
    fixture *f = on_new_stream(open_fixture(&p), open_layout(&p));
    int64_t *passed = guarded_copy(lengths, sizeof lengths);
    f->batch.bag_lengths = passed;
    f->batch.offsets64 = NULL;
    size_t nodes = 0;
    begin_capture(f);
    run_both(f);
    cudaGraphExec_t graph = end_capture(f, &nodes);
    memset(passed, 0, sizeof lengths);
    for (int64_t round = 0; round < 2; round++) {
        for (int64_t i = 0; i < BATCH * lengths[0]; i += 2) {
            ((int64_t *)p.ids.at)[i] = (i + 7 * round) % 900;
        }
        const fixture *expected = portable_results(&p);
        replay(f, graph, expected);
        EXPECT_OK(read_faults(f));
        expect_same_results(fetch_results(f, expected), expected);
    }
    EXPECT_CUDA(cudaGraphExecDestroy(graph));
}

static void calls_that_would_wait_leave_a_capture_whole(void) {
    const problem p = partly_frozen_batch(0, TBE_POOL_SUM);
    fixture *f = on_new_stream(open_fixture(&p), open_layout(&p));
    fixture waiting = *f;
    waiting.context.fault_record = (tbe_buffer){0};
    size_t nodes = 0;
    begin_capture(f);
    EXPECT_ERROR(run_forward(&waiting), TBE_INVALID_ARGUMENT, "without context.fault_record");
    EXPECT_ERROR(run_backward(&waiting), TBE_INVALID_ARGUMENT, "capturing a graph");
    EXPECT_ERROR(read_faults(f), TBE_INVALID_ARGUMENT, "capturing a graph");
    EXPECT_ERROR(tbe_import_table(f->layout, f->weights, 0, &f->upstream, &f->context),
                 TBE_INVALID_ARGUMENT, "an import or export");
    EXPECT_ERROR(tbe_init_normal(f->layout, f->weights, 0, 1, 0, 1, &waiting.context),
                 TBE_INVALID_ARGUMENT, "without context.fault_record");
    EXPECT_ERROR(tbe_init_normal(f->layout, f->weights, TBE_ALL_TABLES, 1, 0, 1, &f->context),
                 TBE_INVALID_ARGUMENT, "capturing a graph");
    EXPECT_OK(tbe_init_uniform(f->layout, f->weights, 0, 1, 0, 1, &f->context));
    EXPECT_CUDA(cudaGraphExecDestroy(end_capture(f, &nodes)));
    EXPECT_EQUAL(nodes, 1);
}

/* The stream runs nothing until it is waited for, so the values' stage must outlive that. */
static void quantised_tables_are_initialised_with_a_record(void) {
    problem p = padded_batch(0, TBE_POOL_SUM);
    set_dtype(&p, 1, TBE_INT4);
    fixture *expected = portable_results(&p);
    fixture *f = on_new_stream(expected, open_layout(&p));
    expected->weights.data = guarded_alloc((int64_t)expected->weights.bytes);
    EXPECT_OK(tbe_init_normal(expected->layout, expected->weights, TBE_ALL_TABLES, 5, 0, 1, NULL));
    EXPECT_OK(tbe_init_normal(f->layout, f->weights, TBE_ALL_TABLES, 5, 0, 1, &f->context));
    EXPECT_OK(read_faults(f));
    expect_same_buffer(f, f->weights, expected->weights);
}

static void weights_made_without_a_context_are_ready_for_any_stream(void) {
    const problem p = padded_batch(0, TBE_POOL_SUM);
    fixture *expected = portable_results(&p);
    fixture *f = on_new_stream(expected, open_layout(&p));
    expected->weights.data = guarded_alloc((int64_t)expected->weights.bytes);
    fixture *const both[] = {expected, f};
    for (int i = 0; i < 2; i++) {
        EXPECT_OK(
            tbe_init_uniform(both[i]->layout, both[i]->weights, TBE_ALL_TABLES, 5, -1, 1, NULL));
        run_both(both[i]);
    }
    expect_same_results(fetch_results(f, expected), expected);
}

/* Each caller has its own numbers, so a record or a stage that two of them shared would show. */
static void *call_and_wait(void *arg) {
    fixture *f = arg;
    for (int round = 0; round < 5; round++) {
        run_both(f);
        EXPECT_EQUAL(f->report.skipped_ids, f->batch.num_ids - 1);

        float row[4] = {(float)f->batch.num_ids};
        const tbe_const_matrix source = {sizeof source, TBE_FP32, row, sizeof row, 0};
        const tbe_matrix target = {sizeof target, TBE_FP32, row, sizeof row, 0};
        EXPECT_OK(tbe_import_rows(f->layout, f->weights, 0, LIST(2).at, 1, &source, &f->context));
        EXPECT_OK(tbe_export_rows(f->layout, f->weights, 0, LIST(2).at, 1, &target, &f->context));
        EXPECT_EQUAL(row[0], f->batch.num_ids);
    }
    return NULL;
}

static void threads_share_a_layout_without_records(void) {
    enum { CALLERS = 20 }; /* more than a layout has records to lend */
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    p.on_bad_id = TBE_SKIP_BAD_IDS;
    tbe_layout *layout = open_layout(&p);
    fixture *callers[CALLERS];
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        fill_batch(&p, 1, 1 + i);
        memset((int64_t *)p.ids.at + 1, 0xFF, (size_t)i * 8);
        callers[i] = on_new_stream(open_fixture(&p), layout);
        callers[i]->context.fault_record = (tbe_buffer){0};
    }
    for (int i = 0; i < CALLERS; i++) {
        EXPECT(pthread_create(&threads[i], NULL, call_and_wait, callers[i]) == 0);
    }
    for (int i = 0; i < CALLERS; i++) {
        EXPECT(pthread_join(threads[i], NULL) == 0);
    }
}

const test_case gpu_streams_cases[] = {
    CASE(graph_replays_with_new_ids_and_after_bad_ones),
    CASE(graph_holds_cubs_sort_and_memory_of_its_own),
    CASE(callers_pending_error_stays_and_fails_no_call),
    CASE(forward_is_one_launch_and_keeps_no_host_pointer),
    CASE(graph_keeps_bag_lengths_and_finds_new_winners),
    CASE(graph_of_a_training_step_counts_steps_and_skips_bad_batches),
    CASE(graph_of_a_fused_step_follows_the_learning_rate_on_the_device),
    CASE(calls_that_would_wait_leave_a_capture_whole),
    CASE(quantised_tables_are_initialised_with_a_record),
    CASE(weights_made_without_a_context_are_ready_for_any_stream),
    CASE(threads_share_a_layout_without_records),
    {0},
};
