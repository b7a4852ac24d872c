/* The training benchmark: the time and the memory of a whole step, by each route. */
#include <math.h>
#include <stdlib.h>

#include "process.h"
#include "report.h"
#include "tbe/optimizer.h"
#include "timing.h"

enum { ALGORITHMS = TBE_ADAMW + 1, ROUTES = 2 * ALGORITHMS, MEMORY_STEPS = 3, SCALE = 4 };

static const char legend[] =
    "Times are medians in milliseconds, on fresh ids each step. Sizes are in MB (10^6 bytes).\n"
    "whole_ms   forward, backward and the optimizer's step; step_ms is that last part\n"
    "peak       of a process that runs three steps by this route; x_tables is over the tables' "
    "bytes\n"
    "x4_rows    how much whole_ms grows on tables with four times the rows\n";

static const char *const algorithm_names[] = {"sgd", "adagrad", "rowwise", "adamw"};

static bool is_sparse(int route) { return route >= ALGORITHMS; }
static tbe_algorithm algorithm_of(int route) { return route % ALGORITHMS; }

/* Buffers come with the first route that needs them, and the others share them. */
typedef struct trainer {
    model model;
    feed feed;
    tbe_pool *pool;
    tbe_sparse_gradient sparse;
    tbe_optimizer optimizer;
} trainer;

static void begin_trainer(trainer *t, const workload *shape, const options *chosen) {
    t->model = describe_model(shape, chosen, chosen->dtype);
    t->feed = describe_feed(&t->model, shape->batch, true);
    t->sparse = (tbe_sparse_gradient){.struct_size = sizeof t->sparse};
    t->optimizer = (tbe_optimizer){sizeof t->optimizer, .learning_rate = 1e-3};
}

static void fill_trainer(trainer *t, tbe_pool *pool) {
    t->pool = pool;
    add_weights(&t->model, pool);
    allocate_feed(&t->feed);
}

static void grow(const trainer *t, tbe_buffer *buffer, size_t bytes) {
    if (buffer->bytes < bytes) {
        tbe_buffer_free(buffer);
        require(tbe_buffer_alloc(t->model.layout, bytes, buffer));
    }
}

static void prepare_route(trainer *t, int route) {
    const tbe_layout *layout = t->model.layout;
    t->optimizer.algorithm = algorithm_of(route);
    tbe_optimizer state = t->optimizer;
    require(tbe_size_optimizer(layout, &state));
    grow(t, &t->optimizer.steps, state.steps.bytes);
    grow(t, &t->optimizer.momentum, state.momentum.bytes);
    grow(t, &t->optimizer.squares, state.squares.bytes);
    if (!is_sparse(route)) {
        grow(t, &t->model.gradients.tables, gradient_bytes(&t->model));
        return;
    }
    tbe_sparse_gradient sizes = t->sparse;
    require(tbe_size_sparse_gradient(layout, t->feed.id_capacity, &sizes));
    grow(t, &t->sparse.starts, sizes.starts.bytes);
    grow(t, &t->sparse.rows, sizes.rows.bytes);
    grow(t, &t->sparse.values, sizes.values.bytes);
}

typedef struct times {
    double whole[MAX_ROUNDS];
    double step[MAX_ROUNDS];
} times;

/* A dense gradient is kept, and cleared by its rows, which is the fastest way to use one. */
static void run_route(trainer *t, int route, times *taken, int64_t round) {
    prepare_route(t, route);
    refill(&t->feed);
    const feed *f = &t->feed;
    model *m = &t->model;
    const tbe_context context = context_of(f, t->pool);
    const tbe_gradients dense = m->gradients;
    if (is_sparse(route)) {
        m->gradients = (tbe_gradients){sizeof dense, .sparse = &t->sparse};
    }
    const double start = now_microseconds();
    run_forward(f, t->pool);
    run_backward(f, is_sparse(route) ? TBE_OVERWRITE : TBE_ACCUMULATE, t->pool);
    check_feed(f);
    const double before_step = now_microseconds();
    require(tbe_step(m->layout, m->weights, &m->gradients, &t->optimizer, &context));
    check_feed(f);
    taken->step[round] = (now_microseconds() - before_step) / 1e3;
    if (!is_sparse(route)) {
        require(tbe_zero_gradient_rows(m->layout, &f->batch, &m->gradients, &context));
        check_feed(f);
    }
    taken->whole[round] = (now_microseconds() - start) / 1e3;
    m->gradients = dense;
}

typedef struct results {
    const workload *shape;
    const options *chosen;
    int route; /* whose memory to measure */
    double tables;
    double peak[ROUTES];
    double whole[ROUTES];
    double step[ROUTES];
    double growth[ROUTES];
} results;

static tbe_pool *new_pool(const options *chosen) {
    tbe_pool *pool = NULL;
    require(tbe_pool_create(chosen->threads.at[chosen->threads.count - 1], &pool));
    return pool;
}

/* Each of these three runs in a process of its own, which frees nothing. */
static trainer usual;
static trainer scaled;
static times taken[ROUTES];

static void measure_memory(void *job) {
    results *r = job;
    begin_trainer(&usual, r->shape, r->chosen);
    const double baseline = bytes_in_use(r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    for (int step = 0; step < MEMORY_STEPS; step++) {
        run_route(&usual, r->route, taken, 0);
    }
    r->peak[r->route] = (peak_bytes(r->chosen) - baseline) / 1e6;
    r->tables = (double)usual.model.weights.bytes / 1e6;
}

/* The routes take turns. Round -1 faults their pages in, and round 0 overwrites its times. */
static void measure_times(void *job) {
    results *r = job;
    begin_trainer(&usual, r->shape, r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    for (int64_t round = -1; round < r->chosen->rounds; round++) {
        for (int route = 0; route < ROUTES; route++) {
            run_route(&usual, route, &taken[route], round < 0 ? 0 : round);
        }
    }
    for (int route = 0; route < ROUTES; route++) {
        r->whole[route] = median(taken[route].whole, r->chosen->rounds);
        r->step[route] = median(taken[route].step, r->chosen->rounds);
    }
}

static void measure_growth(void *job) {
    results *r = job;
    static workload larger;
    larger = *r->shape;
    larger.row_cap *= SCALE;
    for (int i = 0; i < larger.rows.count; i++) {
        larger.rows.at[i] *= SCALE;
    }
    begin_trainer(&usual, r->shape, r->chosen);
    begin_trainer(&scaled, &larger, r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    fill_trainer(&scaled, usual.pool);
    for (int64_t round = -1; round < r->chosen->rounds; round++) {
        run_route(&usual, r->route, &taken[0], round < 0 ? 0 : round);
        run_route(&scaled, r->route, &taken[1], round < 0 ? 0 : round);
    }
    r->growth[r->route] =
        median(taken[1].whole, r->chosen->rounds) / median(taken[0].whole, r->chosen->rounds);
}

static void compare_routes(report *out, const workload *shape, const options *chosen) {
    results r = {.shape = shape, .chosen = chosen};
    for (r.route = 0; r.route < ROUTES; r.route++) {
        r.growth[r.route] = NAN;
        run_in_child(measure_memory, &r, sizeof r);
    }
    run_in_child(measure_times, &r, sizeof r);
    if (!chosen->no_scaling) {
        r.route = ALGORITHMS + TBE_ROWWISE_ADAGRAD;
        run_in_child(measure_growth, &r, sizeof r);
    }
    for (int route = 0; route < ROUTES; route++) {
        print_row(out,
                  (const cell[]){{"shape", .text = shape->name},
                                 {"gradient", .text = is_sparse(route) ? "sparse" : "dense"},
                                 {"algorithm", .text = algorithm_names[algorithm_of(route)]},
                                 {"whole_ms", .number = r.whole[route], .decimals = 1},
                                 {"step_ms", .number = r.step[route], .decimals = 1},
                                 {"tables", .number = r.tables},
                                 {"peak", .number = r.peak[route]},
                                 {"x_tables", .number = r.peak[route] / r.tables, .decimals = 2},
                                 {"x4_rows", .number = r.growth[route], .decimals = 2},
                                 {0}});
    }
}

int main(int argc, char **argv) {
    static options chosen;
    read_options(TRAINING, argc, argv, &chosen);
    report out = {.json = chosen.json};
    for (int w = 0; w < chosen.num_workloads; w++) {
        compare_routes(&out, &chosen.workloads[w], &chosen);
    }
    finish_report(&out, legend);
    return EXIT_SUCCESS;
}
