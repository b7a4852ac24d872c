/* The training benchmark: the time and the memory of a whole step, by each route. */
#include <math.h>
#include <stdlib.h>

#include "process.h"
#include "report.h"
#include "timing.h"
#include "trainer.h"

enum { MEMORY_STEPS = 3, SCALE = 4, USUAL_ROUTE = FUSED * ALGORITHMS + TBE_ROWWISE_ADAGRAD };

static const char legend[] =
    "Times are medians in milliseconds, on fresh ids each step. Sizes are in MB (10^6 bytes).\n"
    "whole_ms   forward, backward and the optimizer's step; step_ms is that last part, which\n"
    "           in a fused step includes the backward\n"
    "peak       of a process that runs three steps by this route; x_tables is over the tables' "
    "bytes\n"
    "x4_rows    how much whole_ms grows on tables with four times the rows\n"
    "x16_each   the time of 16 micro-batches with one step, over 16 times whole_ms\n";

static const char *const kind_names[] = {"dense", "sparse", "fused"};
static const char *const algorithm_names[] = {"sgd", "adagrad", "rowwise", "adamw", "rowwise_adam"};

typedef struct results {
    const workload *shape;
    const options *chosen;
    int route; /* whose memory to measure */
    double tables;
    double peak[ROUTES];
    double whole[ROUTES];
    double step[ROUTES];
    double growth; /* these two are for USUAL_ROUTE */
    double accumulation;
} results;

static tbe_pool *new_pool(const options *chosen) {
    tbe_pool *pool = NULL;
    require(tbe_pool_create(chosen->threads.at[chosen->threads.count - 1], &pool));
    return pool;
}

/* Each of these four runs in a process of its own, which frees nothing. */
static trainer usual;
static trainer scaled;
static double wholes[ROUTES][MAX_ROUNDS];
static double steps[ROUTES][MAX_ROUNDS];

/* Round -1 faults the pages in, and round 0 overwrites its times. */
static void note(int series, int64_t round, step_times taken) {
    wholes[series][round < 0 ? 0 : round] = taken.whole;
    steps[series][round < 0 ? 0 : round] = taken.step;
}

static void measure_memory(void *job) {
    results *r = job;
    begin_trainer(&usual, r->shape, r->chosen);
    const double baseline = bytes_in_use(r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    for (int step = 0; step < MEMORY_STEPS; step++) {
        run_route(&usual, r->route, 1);
    }
    r->peak[r->route] = (peak_bytes(r->chosen) - baseline) / 1e6;
    r->tables = (double)usual.model.weights.bytes / 1e6;
}

/* The routes take turns. */
static void measure_times(void *job) {
    results *r = job;
    begin_trainer(&usual, r->shape, r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    for (int64_t round = -1; round < r->chosen->rounds; round++) {
        for (int route = 0; route < ROUTES; route++) {
            note(route, round, run_route(&usual, route, 1));
        }
    }
    for (int route = 0; route < ROUTES; route++) {
        r->whole[route] = median(wholes[route], r->chosen->rounds);
        r->step[route] = median(steps[route], r->chosen->rounds);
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
        note(0, round, run_route(&usual, USUAL_ROUTE, 1));
        note(1, round, run_route(&scaled, USUAL_ROUTE, 1));
    }
    r->growth = median(wholes[1], r->chosen->rounds) / median(wholes[0], r->chosen->rounds);
}

static void measure_accumulation(void *job) {
    results *r = job;
    begin_trainer(&usual, r->shape, r->chosen);
    fill_trainer(&usual, new_pool(r->chosen));
    for (int64_t round = -1; round < r->chosen->rounds; round++) {
        note(1, round, run_route(&usual, USUAL_ROUTE, MICRO_BATCHES));
        run_route(&usual, USUAL_ROUTE, 1); /* so that the next has caches as warm as in a loop */
        note(0, round, run_route(&usual, USUAL_ROUTE, 1));
    }
    r->accumulation = median(wholes[1], r->chosen->rounds) /
                      (MICRO_BATCHES * median(wholes[0], r->chosen->rounds));
}

static void compare_routes(report *out, const workload *shape, const options *chosen) {
    results r = {.shape = shape, .chosen = chosen, .growth = NAN, .accumulation = NAN};
    for (r.route = 0; r.route < ROUTES; r.route++) {
        run_in_child(measure_memory, &r, sizeof r);
    }
    run_in_child(measure_times, &r, sizeof r);
    if (!chosen->no_scaling) {
        run_in_child(measure_growth, &r, sizeof r);
        run_in_child(measure_accumulation, &r, sizeof r);
    }
    const int decimals = chosen->device == TBE_DEVICE_CUDA ? 3 : 1;
    for (int route = 0; route < ROUTES; route++) {
        print_row(
            out,
            (const cell[]){
                {"shape", .text = shape->name},
                {"gradient", .text = kind_names[kind_of(route)]},
                {"algorithm", .text = algorithm_names[algorithm_of(route)]},
                {"whole_ms", .number = r.whole[route], .decimals = decimals},
                {"step_ms", .number = r.step[route], .decimals = decimals},
                {"tables", .number = r.tables},
                {"peak", .number = r.peak[route]},
                {"x_tables", .number = r.peak[route] / r.tables, .decimals = 2},
                {"x4_rows", .number = route == USUAL_ROUTE ? r.growth : NAN, .decimals = 2},
                {"x16_each", .number = route == USUAL_ROUTE ? r.accumulation : NAN, .decimals = 2},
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
