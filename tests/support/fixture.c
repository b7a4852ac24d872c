#include "support/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/reference.h"
#include "support/sparse.h"

enum { MAX_LAYOUTS = 1024, MAX_BUFFERS = 1024, MAX_POOL_THREADS = 7 };

static tbe_layout *layouts[MAX_LAYOUTS];
static int64_t num_layouts;
static tbe_buffer buffers[MAX_BUFFERS];
static int64_t num_buffers;
static tbe_pool *pools[MAX_POOL_THREADS + 1]; /* by their number of threads */

tbe_layout *open_layout_of(tbe_layout_spec spec) {
    EXPECT(num_layouts < MAX_LAYOUTS);
    EXPECT_OK(tbe_layout_create(&spec, &layouts[num_layouts]));
    return layouts[num_layouts++];
}

tbe_layout *open_layout(const problem *p) {
    return open_layout_of(spec_of(p, device_under_test()));
}

tbe_buffer open_buffer(const tbe_layout *layout, size_t bytes) {
    EXPECT(num_buffers < MAX_BUFFERS);
    EXPECT_OK(tbe_buffer_alloc(layout, bytes, &buffers[num_buffers]));
    return buffers[num_buffers++];
}

tbe_layout *open_portable_layout(const problem *p) {
    const char *current = getenv("TBE_ISA");
    char saved[32];
    (void)snprintf(saved, sizeof saved, "%s", current ? current : "");
    EXPECT(setenv("TBE_ISA", "portable", 1) == 0);
    tbe_layout *layout = open_layout_of(spec_of(p, TBE_DEVICE_CPU));
    EXPECT(setenv("TBE_ISA", saved, 1) == 0);
    EXPECT(strcmp(tbe_backend_name(layout), "portable") == 0);
    return layout;
}

tbe_pool *open_pool(int64_t num_threads) {
    EXPECT(num_threads <= MAX_POOL_THREADS);
    if (!pools[num_threads]) {
        EXPECT_OK(tbe_pool_create(num_threads, &pools[num_threads]));
    }
    return pools[num_threads];
}

void release_fixtures(void) {
    while (num_buffers > 0) {
        tbe_buffer_free(&buffers[--num_buffers]);
    }
    while (num_layouts > 0) {
        tbe_layout_destroy(layouts[--num_layouts]);
    }
    guarded_free_all();
}

void release_test_resources(void) {
    release_fixtures();
    for (int64_t i = 0; i <= MAX_POOL_THREADS; i++) {
        tbe_pool_destroy(pools[i]);
        pools[i] = NULL;
    }
}

static tbe_buffer place(const problem *p, int64_t bytes, tbe_dtype dtype) {
    const int64_t start = p->starts_at_page ? p->misalignment * element_bytes(dtype) : AT_PAGE_END;
    return (tbe_buffer){guarded_alloc_at(bytes, start), (size_t)bytes, NULL};
}

static const void *read_only_copy(const void *data, int64_t bytes) {
    const void *copy = guarded_copy(data, bytes);
    guarded_make_read_only(copy, bytes);
    return copy;
}

static void set_indices(int_list list, bool is_32bit, const int64_t **wide,
                        const int32_t **narrow) {
    if (!is_32bit) {
        *wide = read_only_copy(list.at, list.count * 8);
        return;
    }
    int32_t *values = guarded_alloc(list.count * 4);
    for (int64_t i = 0; i < list.count; i++) {
        values[i] = (int32_t)list.at[i];
    }
    guarded_make_read_only(values, list.count * 4);
    *narrow = values;
}

static tbe_batch make_batch(const problem *p) {
    tbe_batch batch = {sizeof batch, .num_ids = p->ids.count};
    set_indices(p->ids, p->ids_32bit, &batch.ids64, &batch.ids32);
    if (p->bag_lengths.at) {
        set_indices(p->bag_lengths, false, &batch.bag_lengths, NULL);
    } else {
        batch.num_offsets = p->offsets.count;
        set_indices(p->offsets, p->offsets_32bit, &batch.offsets64, &batch.offsets32);
    }
    if (p->sample_weights) {
        batch.sample_weights = read_only_copy(p->sample_weights, p->ids.count * 4);
    }
    if (p->block_bag_starts.at) {
        batch.num_blocks = p->block_output_starts.count;
        set_indices(p->block_bag_starts, false, &batch.block_bag_starts, NULL);
        set_indices(p->block_output_starts, false, &batch.block_output_starts, NULL);
    }
    return batch;
}

static void make_output(fixture *f) {
    const problem *p = &f->problem;
    const tbe_buffer buffer =
        place(p, output_elements(p) * element_bytes(p->output_dtype), p->output_dtype);
    f->output = (tbe_matrix){sizeof f->output, p->output_dtype, buffer.data, buffer.bytes,
                             p->stride_slack ? output_stride(p) : 0};
    f->report = (tbe_report){.struct_size = sizeof f->report};
    f->context.report = &f->report;
}

fixture *open_forward_fixture(const problem *p) {
    fixture *f = guarded_alloc(sizeof *f);
    *f = (fixture){.problem = *p,
                   .layout = open_layout(p),
                   .weights = place(p, weights_bytes(p), p->dtype),
                   .batch = make_batch(p),
                   .context = {sizeof f->context, .on_bad_id = p->on_bad_id}};
    fill_weights(p, f->weights.data);
    guarded_make_read_only(f->weights.data, weights_bytes(p));
    make_output(f);
    return f;
}

void use_layout(fixture *f, tbe_layout *layout) {
    const problem *p = &f->problem;
    size_t workspace = 0;
    EXPECT_OK(tbe_workspace_bytes(layout, p->ids.count, num_bags(p), &workspace));
    f->layout = layout;
    f->context.workspace = place(p, (int64_t)workspace, TBE_FP16);
}

static void make_gradients(fixture *f) {
    const problem *p = &f->problem;
    const int64_t bytes = table_start_element(p, p->num_tables) * element_bytes(p->gradient_dtype);
    f->gradients = (tbe_gradients){sizeof f->gradients,
                                   .dtype = p->gradient_dtype,
                                   .tables = place(p, bytes, p->gradient_dtype),
                                   .mode = p->mode,
                                   .sample_weights = guarded_alloc(p->ids.count * 4),
                                   .num_sample_weights = p->ids.count};
    memcpy(f->gradients.tables.data, f->old_gradient, (size_t)bytes);
    use_layout(f, f->layout);
}

fixture *open_fixture(const problem *p) {
    fixture *f = open_forward_fixture(p);
    const tbe_buffer upstream = place(p, (int64_t)f->output.bytes, p->output_dtype);
    for (int64_t i = 0, count = output_elements(p); i < count; i++) {
        set_element(upstream.data, p->output_dtype, i, p->value(p, -1, i));
    }
    guarded_make_read_only(upstream.data, (int64_t)upstream.bytes);
    f->upstream = (tbe_const_matrix){sizeof f->upstream, p->output_dtype, upstream.data,
                                     upstream.bytes, f->output.row_stride};

    const int64_t elements = table_start_element(p, p->num_tables);
    void *old = guarded_alloc(elements * element_bytes(p->gradient_dtype));
    for (int64_t i = 0; i < elements && p->mode == TBE_ACCUMULATE; i++) {
        set_element(old, p->gradient_dtype, i, random_value(p, -3, i));
    }
    f->old_gradient = old;
    make_gradients(f);
    return f;
}

fixture *clone_fixture(const fixture *original) {
    fixture *f = guarded_copy(original, sizeof *original);
    make_output(f);
    make_gradients(f);
    return f;
}

void run_tasks_reversed(void *user, int64_t count, tbe_task_fn task, void *arg) {
    loop_log *log = user;
    log->calls++;
    log->widest = count > log->widest ? count : log->widest;
    while (count > 0) {
        task(arg, --count);
    }
}

tbe_status run_forward(fixture *f) {
    return tbe_forward(f->layout, f->weights, &f->batch, &f->output, &f->context);
}

tbe_status run_backward(fixture *f) {
    return tbe_backward(f->layout, f->weights, &f->batch, &f->upstream, &f->gradients, &f->context);
}

tbe_status run_zeroing(fixture *f) {
    return tbe_zero_gradient_rows(f->layout, &f->batch, &f->gradients, &f->context);
}

void run_both(fixture *f) {
    EXPECT_OK(run_forward(f));
    EXPECT_OK(run_backward(f));
}

static void expect_same_bits(const char *what, const void *a, const void *b, size_t bytes,
                             tbe_dtype dtype) {
    if (memcmp(a, b, bytes) == 0) {
        return;
    }
    for (int64_t i = 0; i < (int64_t)bytes / element_bytes(dtype); i++) {
        const double left = get_element(a, dtype, i);
        const double right = get_element(b, dtype, i);
        EXPECT_THAT(same_number(left, right), "%s[%" PRId64 "] is %a in one run and %a in another",
                    what, i, left, right);
    }
}

void expect_same_output(const fixture *a, const fixture *b) {
    expect_same_bits("output", a->output.data, b->output.data, a->output.bytes, a->output.dtype);
    EXPECT_EQUAL(a->report.skipped_ids, b->report.skipped_ids);
}

void expect_same_results(const fixture *a, const fixture *b) {
    const tbe_gradients *left = &a->gradients;
    const tbe_gradients *right = &b->gradients;
    expect_same_output(a, b);
    expect_same_bits("gradient", left->tables.data, right->tables.data, left->tables.bytes,
                     left->dtype);
    expect_same_bits("weight gradient", left->sample_weights, right->sample_weights,
                     (size_t)left->num_sample_weights * sizeof(float), TBE_FP32);
}

/* A run on one CPU thread cannot race, so ThreadSanitizer's build leaves those to the others. */
#ifdef __SANITIZE_THREAD__
static const bool repeats_on_one_thread = false;
#else
static const bool repeats_on_one_thread = true;
#endif

fixture *verify_forward(const problem *p) {
    fixture *f = open_forward_fixture(p);
    EXPECT_OK(run_forward(f));
    expect_reference_forward(f);
    for (int64_t threads = 2; threads <= 7 && device_under_test() == TBE_DEVICE_CPU; threads += 5) {
        fixture *other = guarded_copy(f, sizeof *f);
        make_output(other);
        other->context.pool = open_pool(threads);
        EXPECT_OK(run_forward(other));
        expect_same_output(f, other);
    }
    return f;
}

fixture *verify(const problem *p) {
    const bool is_cpu = device_under_test() == TBE_DEVICE_CPU;
    fixture *f = open_fixture(p);
    EXPECT_OK(run_forward(f));
    expect_reference_forward(f);
    EXPECT_OK(run_backward(f));
    expect_reference_backward(f);
    if (repeats_on_one_thread || !is_cpu) {
        expect_sparse_like_dense(f);
    }

    static const int64_t thread_counts[] = {1, 2, 7};
    const int64_t runs = is_cpu ? COUNT(thread_counts) : 1;
    for (int64_t i = repeats_on_one_thread ? 0 : 1; i < runs; i++) {
        fixture *other = clone_fixture(f);
        if (thread_counts[i] == 1) {
            use_layout(other, open_portable_layout(p));
        }
        other->context.pool = open_pool(thread_counts[i]);
        EXPECT_OK(run_forward(other));
        EXPECT_EQUAL(other->report.skipped_ids, f->report.skipped_ids);
        EXPECT_OK(run_backward(other));
        expect_same_results(f, other);
        if (thread_counts[i] == 7) {
            expect_sparse_like_dense(other);
        }
    }
    return f;
}
