#include "support/micro_batches.h"

#include <math.h>
#include <string.h>

#include "support/random_problems.h"

fixture *add_micro_batch(micro_batches *m, const problem *p) {
    EXPECT(m->count < MAX_MICRO_BATCHES);
    fixture *f = m->each[m->count] = open_fixture(p);
    m->list[m->count++] = (tbe_micro_batch){&f->batch, &f->upstream};
    return f;
}

micro_batches draw_micro_batches(uint64_t seed, int64_t count) {
    micro_batches m = {0};
    for (problem p = draw_problem(seed); m.count < count;) {
        add_micro_batch(&m, &p);
        p = draw_other_batch(p, random_hash(p.seed));
    }
    return m;
}

void set_upstream(fixture *f, int64_t element, double value) {
    void *values = guarded_copy(f->upstream.data, (int64_t)f->upstream.bytes);
    set_element(values, f->upstream.dtype, element, value);
    f->upstream.data = values;
}

void fit_context(training *t, const micro_batches *m) {
    int64_t ids = 0;
    int64_t bags = 0;
    for (int64_t i = 0; i < m->count; i++) {
        ids += m->each[i]->problem.ids.count;
        bags += num_bags(&m->each[i]->problem);
    }
    size_t bytes = 0;
    EXPECT_OK(tbe_fused_workspace_bytes(t->layout, m->count, ids, bags, &bytes));
    t->context.workspace = (tbe_buffer){guarded_alloc((int64_t)bytes), bytes, NULL};
    t->context.on_bad_id = m->each[0]->problem.on_bad_id;
}

tbe_status run_fused_step(training *t, const micro_batches *m) {
    fit_context(t, m);
    return tbe_fused_step(t->layout, t->weights, m->list, m->count, &t->optimizer, &t->context);
}

tbe_status run_norms(training *t, const micro_batches *m, tbe_norms *norms) {
    fit_context(t, m);
    if (has_max(&t->problem)) {
        return tbe_gradient_norms_with_weights(t->layout, t->weights, m->list, m->count,
                                               t->optimizer.gradient_scale, norms, &t->context);
    }
    return tbe_gradient_norms(t->layout, m->list, m->count, t->optimizer.gradient_scale, norms,
                              &t->context);
}

/* `is_touched` goes by the element at which a row starts in the dense gradient. */
static void mark_rows(const problem *p, const tbe_sparse_gradient *sparse, bool *is_touched) {
    const tbe_sparse_start *starts = sparse->starts.data;
    const int64_t *rows = sparse->rows.data;
    for (int64_t t = 0; t < p->num_tables; t++) {
        for (int64_t i = starts[t].row; i < starts[t + 1].row; i++) {
            is_touched[table_start_element(p, t) + rows[i] * p->tables[t].width] = true;
        }
    }
}

static void gather_rows(const problem *p, const float *dense, const bool *is_touched,
                        const tbe_sparse_gradient *sparse) {
    tbe_sparse_start *starts = sparse->starts.data;
    tbe_sparse_start next = starts[0] = (tbe_sparse_start){0, 0};
    for (int64_t t = 0, element = 0; t < p->num_tables; starts[++t] = next) {
        const int64_t width = p->tables[t].width;
        for (int64_t row = 0; row < trained_rows(p, t); row++, element += width) {
            if (is_touched[element]) {
                ((int64_t *)sparse->rows.data)[next.row++] = row;
                memcpy((float *)sparse->values.data + next.value, dense + element,
                       (size_t)width * sizeof(float));
                next.value += width;
            }
        }
    }
}

tbe_gradients stored_gradient(const training *t, const micro_batches *m, int64_t *skipped_ids) {
    const problem *p = &m->each[0]->problem;
    tbe_layout *portable = open_portable_layout(p);
    const int64_t elements = table_start_element(p, p->num_tables);
    const tbe_buffer dense = {guarded_sparse(elements * 4), (size_t)elements * 4, NULL};
    const tbe_sparse_gradient *sparse = new_sparse_gradient(portable, TBE_MAX_IDS);
    bool *is_touched = guarded_sparse(elements);
    *skipped_ids = 0;
    for (int64_t i = 0; i < m->count; i++) {
        fixture f = *m->each[i];
        f.weights = t->weights;
        f.context.report = &f.report;
        use_layout(&f, portable);
        EXPECT_OK(run_sparse_backward(&f, sparse));
        *skipped_ids += f.report.skipped_ids;
        if (m->count > 1) {
            mark_rows(p, sparse, is_touched);
            f.gradients =
                (tbe_gradients){sizeof f.gradients, .tables = dense, .mode = TBE_ACCUMULATE};
            EXPECT_OK(run_backward(&f));
        }
    }
    if (m->count > 1) {
        gather_rows(p, dense.data, is_touched, sparse);
    }
    return (tbe_gradients){sizeof(tbe_gradients), .sparse = sparse};
}

void verify_fused_step(training *t, const micro_batches *m) {
    int64_t skipped_ids = 0;
    training *expected = copy_training(t, open_portable_layout(&t->problem));
    expected->gradients = stored_gradient(t, m, &skipped_ids);
    EXPECT_OK(run_step(expected));
    EXPECT_EQUAL(steps_taken(expected), steps_taken(t) + 1);

    static const int64_t thread_counts[] = {7, 2, 1};
    for (int64_t i = device_under_test() == TBE_DEVICE_CPU ? 0 : 2; i < COUNT(thread_counts); i++) {
        training *fused = thread_counts[i] == 1 ? t : copy_training(t, t->layout);
        fused->context.pool = open_pool(thread_counts[i]);
        EXPECT_OK(run_fused_step(fused, m));
        EXPECT_THAT(same_training(fused, expected), "the fused step differs at %" PRId64 " threads",
                    thread_counts[i]);
        EXPECT_EQUAL(fused->report.skipped_ids, skipped_ids);
    }
}

tbe_norms measure_norms(training *t, const micro_batches *m) {
    tbe_norms *norms = guarded_alloc(sizeof *norms);
    EXPECT_OK(run_norms(t, m, norms));
    return *norms;
}

static void expect_close_to_fp64(tbe_norms norms, const training *t, const micro_batches *m) {
    int64_t skipped_ids = 0;
    const tbe_sparse_gradient *sparse = stored_gradient(t, m, &skipped_ids).sparse;
    EXPECT_EQUAL(t->report.skipped_ids, skipped_ids);
    const float scale = t->optimizer.gradient_scale ? *t->optimizer.gradient_scale : 1;
    const tbe_sparse_start *starts = sparse->starts.data;
    double squares = 0;
    double largest = 0;
    for (int64_t i = 0; i < starts[t->problem.num_tables].value; i++) {
        const float value = ((const float *)sparse->values.data)[i] * scale;
        squares += (double)value * value;
        largest = fmax(largest, fabsf(value));
    }
    int64_t widest = 0;
    for (int64_t table = 0; table < t->problem.num_tables; table++) {
        const int64_t width = t->problem.tables[table].width;
        widest = width > widest ? width : widest;
    }
    /* A square is rounded, then once for each 32 columns, in 5 folds and in the total. The root
     * halves that error, and is rounded itself. */
    const double roundings = (1 + ceil((double)widest / 32) + 5 + 1) / 2 + 1;
    EXPECT_THAT(fabs(norms.l2 - sqrt(squares)) <= roundings * 0x1p-24 * sqrt(squares),
                "%.9g is not %.9g", norms.l2, sqrt(squares));
    EXPECT_EQUAL(norms.largest, largest);
}

void verify_norms(const micro_batches *m, const float *scale) {
    training *t = begin_training(&m->each[0]->problem, TBE_SGD);
    t->optimizer.gradient_scale = scale;
    const tbe_norms norms = measure_norms(t, m);
    expect_close_to_fp64(norms, t, m);
    training *portable = copy_training(t, open_portable_layout(&t->problem));
    for (int64_t threads = 2; threads <= 7; threads += 5) {
        portable->context.pool = open_pool(threads);
        const tbe_norms other = measure_norms(portable, m);
        EXPECT_THAT(other.l2 == norms.l2 && other.largest == norms.largest, "%a is not %a",
                    norms.l2, other.l2);
    }
}
