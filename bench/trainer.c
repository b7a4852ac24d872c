#include "trainer.h"

#include "timing.h"

void begin_trainer(trainer *t, const workload *shape, const options *chosen) {
    t->model = describe_model(shape, chosen, chosen->dtype);
    t->sparse = (tbe_sparse_gradient){.struct_size = sizeof t->sparse};
    t->optimizer = (tbe_optimizer){sizeof t->optimizer, .learning_rate = 1e-3};
}

void fill_trainer(trainer *t, tbe_pool *pool) {
    t->pool = pool;
    add_weights(&t->model, pool);
}

static void grow(const trainer *t, tbe_buffer *buffer, size_t bytes) {
    if (buffer->bytes < bytes) {
        tbe_buffer_free(buffer);
        require(tbe_buffer_alloc(t->model.layout, bytes, buffer));
    }
}

static void prepare_feeds(trainer *t, int count) {
    for (; t->num_feeds < count; t->num_feeds++) {
        feed *f = &t->feeds[t->num_feeds];
        *f = describe_feed(&t->model, t->model.shape->batch, true);
        f->state += (uint64_t)t->num_feeds << 32;
        allocate_feed(f);
    }
    for (int i = 0; i < count; i++) {
        refill(&t->feeds[i]);
    }
}

static void prepare_route(trainer *t, int route, int micro_batches) {
    const tbe_layout *layout = t->model.layout;
    t->optimizer.algorithm = algorithm_of(route);
    tbe_optimizer state = t->optimizer;
    require(tbe_size_optimizer(layout, &state));
    grow(t, &t->optimizer.steps, state.steps.bytes);
    grow(t, &t->optimizer.momentum, state.momentum.bytes);
    grow(t, &t->optimizer.squares, state.squares.bytes);
    const feed *f = t->feeds;
    if (kind_of(route) == DENSE) {
        grow(t, &t->model.gradients.tables, gradient_bytes(&t->model));
    } else if (kind_of(route) == SPARSE) {
        tbe_sparse_gradient sizes = t->sparse;
        require(tbe_size_sparse_gradient(layout, f->id_capacity, &sizes));
        grow(t, &t->sparse.starts, sizes.starts.bytes);
        grow(t, &t->sparse.rows, sizes.rows.bytes);
        grow(t, &t->sparse.values, sizes.values.bytes);
    } else {
        size_t bytes = 0;
        require(tbe_fused_workspace_bytes(layout, micro_batches, micro_batches * f->id_capacity,
                                          micro_batches * (f->batch.num_offsets - 1), &bytes));
        grow(t, &t->workspace, bytes);
    }
}

/* These two return the microseconds of the step. A dense gradient is kept, and cleared by its rows,
 * which is the fastest way to use one. */
static double store_and_step(trainer *t, bool is_sparse) {
    const feed *f = t->feeds;
    model *m = &t->model;
    const tbe_context context = context_of(f, t->pool);
    const tbe_gradients dense = m->gradients;
    if (is_sparse) {
        m->gradients = (tbe_gradients){sizeof dense, .sparse = &t->sparse};
    }
    run_backward(f, is_sparse ? TBE_OVERWRITE : TBE_ACCUMULATE, t->pool);
    check_feed(f);
    const double start = now_microseconds();
    require(tbe_step(m->layout, m->weights, &m->gradients, &t->optimizer, &context));
    check_feed(f);
    const double taken = now_microseconds() - start;
    if (!is_sparse) {
        require(tbe_zero_gradient_rows(m->layout, &f->batch, &m->gradients, &context));
        check_feed(f);
    }
    m->gradients = dense;
    return taken;
}

static double fuse(const trainer *t, int count) {
    tbe_const_matrix upstreams[MICRO_BATCHES];
    tbe_micro_batch micro_batches[MICRO_BATCHES];
    for (int i = 0; i < count; i++) {
        upstreams[i] = upstream_of(&t->feeds[i]);
        micro_batches[i] = (tbe_micro_batch){&t->feeds[i].batch, &upstreams[i]};
        check_feed(&t->feeds[i]);
    }
    tbe_context context = context_of(t->feeds, t->pool);
    context.workspace = t->workspace;
    const double start = now_microseconds();
    require(tbe_fused_step(t->model.layout, t->model.weights, micro_batches, count, &t->optimizer,
                           &context));
    check_feed(t->feeds);
    return now_microseconds() - start;
}

step_times run_route(trainer *t, int route, int micro_batches) {
    prepare_feeds(t, micro_batches);
    prepare_route(t, route, micro_batches);
    const double start = now_microseconds();
    for (int i = 0; i < micro_batches; i++) {
        run_forward(&t->feeds[i], t->pool);
    }
    const double step = kind_of(route) == FUSED ? fuse(t, micro_batches)
                                                : store_and_step(t, kind_of(route) == SPARSE);
    return (step_times){(now_microseconds() - start) / 1e3, step / 1e3};
}
