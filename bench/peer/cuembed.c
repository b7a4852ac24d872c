/* Times both passes beside NVIDIA's cuEmbed, and compares the results. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../report.h"
#include "../stopwatch.h"
#include "agreement.h"
#include "exact_inputs.h"

static const char legend[] =
    "Times are medians in microseconds between CUDA events, after a flush of the L2 cache.\n"
    "backward     sorts the ids, clears the whole dense gradient, and writes the batch's rows\n"
    "accumulate   does not clear. densetbe adds to the old rows; cuEmbed overwrites most of them\n"
    "*_error      the largest difference, relative to the value or to 1 if that is smaller\n";

enum { OPERATIONS = ACCUMULATE + 1 };

/* The contenders for one operation: cuEmbed in each form, and then densetbe. */
enum { OURS = BAG_FORMS, SIDES };

typedef struct match {
    model model;
    feed feed;
    stopwatch watch;
    stacks forward;
    stacks backward;
    difference outputs;
    difference gradients;
    bool runs[OPERATIONS][SIDES];
    double times[OPERATIONS][SIDES][MAX_ROUNDS];
    char note[512];
} match;

__attribute__((format(printf, 2, 3))) static void add_note(match *m, const char *format, ...) {
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const size_t used = strlen(m->note);
    (void)snprintf(m->note + used, sizeof m->note - used, "%s%s", used ? "; " : "", text);
}

static const stacks *stacks_for(const match *m, operation pass) {
    return pass == FORWARD ? &m->forward : &m->backward;
}

static void open_peer(match *m, stacks *s, bool for_backward) {
    const char *pass = for_backward ? "backward" : "forward";
    const char *obstacle = open_stacks(s, &m->feed, for_backward);
    if (obstacle) {
        add_note(m, "no %s: %s", pass, obstacle);
    } else if (s->count > 1) {
        add_note(m, "cuEmbed's %s takes %" PRId64 " calls", pass, s->count);
    }
}

static void open_match(match *m, const workload *shape, const options *chosen) {
    const bool trains = !shape->forward_only;
    m->model = describe_model(shape, chosen, TBE_FP16);
    m->feed = describe_feed(&m->model, shape->batch, trains);
    add_weights(&m->model, NULL);
    allocate_feed(&m->feed);
    open_stopwatch(&m->watch, chosen);
    open_peer(m, &m->forward, false);
    if (trains) {
        add_gradient(&m->model);
        open_peer(m, &m->backward, true);
    } else {
        add_note(m, "the shape has no backward");
    }
    m->runs[FORWARD][OURS] = true;
    m->runs[FORWARD][CSR] = m->forward.count > 0;
    m->runs[FORWARD][FIXED_HOTNESS] = has_fixed_hotness(&m->forward);
    /* In the backward the forms differ only in how each id finds its bag, for which fixed hotness
     * takes one division. So that is used wherever it can be. */
    for (operation pass = BACKWARD; pass <= ACCUMULATE; pass++) {
        m->runs[pass][OURS] = trains;
        m->runs[pass][FIXED_HOTNESS] = m->backward.count > 0;
    }
}

static void close_match(match *m) {
    close_stacks(&m->backward);
    close_stacks(&m->forward);
    close_stopwatch(&m->watch);
    free_feed(&m->feed);
    free_model(&m->model);
}

static void draw_batch(match *m) {
    refill_with_whole_weights(&m->feed);
    load_batch(&m->forward);
    load_batch(&m->backward);
}

/* Checks every contender that will be timed. Returns whether all agree. */
static bool compare_results(match *m) {
    draw_batch(m);
    const bool has_terms = m->backward.count > 0 && send_exact_upstream(&m->feed, &m->backward);
    for (operation pass = FORWARD; pass <= ACCUMULATE; pass++) {
        for (bag_form form = CSR; form < BAG_FORMS; form++) {
            if (m->runs[pass][form]) {
                compare_pass(stacks_for(m, pass), pass, form,
                             pass == FORWARD ? &m->outputs : &m->gradients);
            }
        }
    }
    m->outputs.largest = m->forward.count > 0 ? m->outputs.largest : NAN;
    m->gradients.largest = has_terms ? m->gradients.largest : NAN;
    if (m->backward.count > 0 && !has_terms) {
        add_note(m, "the gradients are unchecked, as no bag has a sum that FP16 keeps exact");
    }
    if (m->outputs.unexplained > 0) {
        add_note(m, "the outputs disagree in %" PRId64 " values", m->outputs.unexplained);
    }
    if (m->gradients.unexplained > 0) {
        add_note(m, "the gradients disagree in %" PRId64 " values", m->gradients.unexplained);
    }
    return m->outputs.unexplained + m->gradients.unexplained == 0;
}

static double time_side(const match *m, operation pass, int side) {
    const stacks *s = stacks_for(m, pass);
    /* The host needs longer to queue several calls, and cuEmbed must not be charged for that. */
    flush_cache(&m->watch, FLUSHES_PER_CALL * (s->count > 1 ? s->count : 1));
    start_clock(&m->watch);
    if (side == OURS) {
        run_pass(&m->feed, pass, NULL);
    } else {
        run_stacks(s, pass, (bag_form)side);
    }
    return stop_clock(&m->watch);
}

/* All contenders take turns on the same fresh batch. */
static void time_round(match *m, int64_t round) {
    draw_batch(m);
    for (operation pass = FORWARD; pass <= ACCUMULATE; pass++) {
        for (int side = 0; side < SIDES; side++) {
            if (m->runs[pass][side]) {
                m->times[pass][side][round] = time_side(m, pass, side);
            }
        }
    }
    check_feed(&m->feed);
}

static double median_of(match *m, operation pass, int side) {
    return m->runs[pass][side] ? median(m->times[pass][side], m->model.options->rounds) : NAN;
}

static double best_of_peer(match *m, operation pass) {
    return fmin(median_of(m, pass, CSR), median_of(m, pass, FIXED_HOTNESS));
}

static void print_match(report *r, match *m) {
    print_row(r,
              (const cell[]){
                  {"shape", .text = m->model.shape->name},
                  {"batch", .number = (double)m->feed.batch_size},
                  {"forward_us", .number = median_of(m, FORWARD, OURS), .decimals = 1},
                  {"forward_cuembed_us", .number = best_of_peer(m, FORWARD), .decimals = 1},
                  {"backward_us", .number = median_of(m, BACKWARD, OURS), .decimals = 1},
                  {"backward_cuembed_us", .number = best_of_peer(m, BACKWARD), .decimals = 1},
                  {"accumulate_us", .number = median_of(m, ACCUMULATE, OURS), .decimals = 1},
                  {"accumulate_cuembed_us", .number = best_of_peer(m, ACCUMULATE), .decimals = 1},
                  {"forward_error", .number = m->outputs.largest, .decimals = 6},
                  {"backward_error", .number = m->gradients.largest, .decimals = 6},
                  {"note", .text = m->note},
                  {0}});
}

static bool measure(report *r, const workload *shape, const options *chosen) {
    match *m = allocate(1, sizeof *m);
    open_match(m, shape, chosen);
    const bool agrees = compare_results(m);
    time_round(m, 0); /* a warm-up, which the first real round overwrites */
    for (int64_t round = 0; round < chosen->rounds; round++) {
        time_round(m, round);
    }
    print_match(r, m);
    if (!agrees) {
        (void)fprintf(stderr, "error: on %s, %s\n", shape->name, m->note);
    }
    close_match(m);
    free(m);
    return agrees;
}

int main(int argc, char **argv) {
    static options chosen;
    read_options(CUEMBED, argc, argv, &chosen);
    chosen.device = TBE_DEVICE_CUDA;
    chosen.output_dtype = TBE_FP16; /* cuEmbed's upstream gradient has the gradient's type */
    report r = {.json = chosen.json};
    bool all_agree = true;
    for (int w = 0; w < chosen.num_workloads; w++) {
        all_agree &= measure(&r, &chosen.workloads[w], &chosen);
    }
    finish_report(&r, legend);
    return all_agree ? EXIT_SUCCESS : EXIT_FAILURE;
}
