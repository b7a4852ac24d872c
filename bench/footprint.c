/* The memory benchmark: what the size queries predict, beside the peak that the kernel saw. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#include "report.h"

enum { STEPS = 3, IMPORT_FLOATS = 1 << 16, IMPORT_ROWS = 1024 };

static const char legend[] =
    "Sizes are in MB (10^6 bytes). Each row is a process of its own, which creates and "
    "initialises\n"
    "the tables, imports every row from FP32 in small pieces, and runs three steps.\n"
    "batch      ids, offsets, sample weights, the output and, in training, its gradient\n"
    "measured   peak resident memory above the process's baseline\n";

static _Noreturn void die_of(const char *what) {
    perror(what);
    exit(EXIT_FAILURE);
}

static double status_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) {
        die_of("/proc/self/status");
    }
    double bytes = NAN;
    char line[256];
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, field, strlen(field)) == 0) {
            bytes = 1024 * strtod(line + strlen(field), NULL);
        }
    }
    (void)fclose(status);
    return bytes;
}

/* As a loader would, from a checkpoint that it reads piece by piece. */
static void import_every_row(const model *m) {
    for (int64_t t = 0; t < m->shape->tables; t++) {
        const int64_t width = in_turn(&m->shape->dims, t);
        const int64_t step = (int64_t)fmin(IMPORT_ROWS, ceil(IMPORT_FLOATS / (double)width));
        tbe_buffer piece;
        require(tbe_buffer_alloc(m->layout, (size_t)(step * width) * sizeof(float), &piece));
        memset(piece.data, 0x3c, piece.bytes);
        const tbe_const_matrix source = {sizeof source, TBE_FP32, piece.data, piece.bytes, 0};
        for (int64_t next = 0; next < table_rows(m->shape, t);) {
            int64_t rows[IMPORT_ROWS];
            int64_t count = 0;
            while (count < step && next < table_rows(m->shape, t)) {
                rows[count++] = next++;
            }
            require(tbe_import_rows(m->layout, m->weights, t, rows, count, &source, NULL));
        }
        tbe_buffer_free(&piece);
    }
}

static double peak_of_steps(model *m, feed *f, bool training) {
    const double baseline = status_bytes("VmRSS:");
    tbe_pool *pool = NULL;
    require(tbe_pool_create(2, &pool));
    add_weights(m, pool);
    import_every_row(m);
    allocate_feed(f);
    if (training) {
        add_gradient(m);
    }
    for (int step = 0; step < STEPS; step++) {
        refill(f);
        run_forward(f, pool);
        if (training) {
            run_backward(f, TBE_OVERWRITE, pool);
        }
    }
    return status_bytes("VmHWM:") - baseline;
}

/* A process's peak never falls, so each measurement gets a new one. */
static double measure_in_child(model *m, feed *f, bool training) {
    int ends[2];
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) {
        die_of("cannot start a process");
    }
    double peak = 0;
    if (child == 0) {
        peak = peak_of_steps(m, f, training);
        _exit(write(ends[1], &peak, sizeof peak) != sizeof peak);
    }
    close(ends[1]);
    const bool answered = read(ends[0], &peak, sizeof peak) == sizeof peak;
    close(ends[0]);
    if (waitpid(child, NULL, 0) != child || !answered) {
        (void)fprintf(stderr, "error: the run of %s ended early; is there enough memory?\n",
                      m->shape->name);
        exit(EXIT_FAILURE);
    }
    return peak;
}

static void compare_types(report *r, const workload *shape, const options *chosen, bool training) {
    double fp32_peak = NAN;
    for (tbe_dtype dtype = TBE_FP32; dtype <= TBE_BF16; dtype++) {
        model m = describe_model(shape, chosen, dtype);
        feed f = describe_feed(&m, shape->batch, training);
        const double weights = (double)tbe_weights_bytes(m.layout) / 1e6;
        const double gradient = training ? (double)gradient_bytes(&m) / 1e6 : 0;
        const double workspace = (double)f.workspace.bytes / 1e6;
        const double batch = (double)(f.ids.bytes + f.offsets.bytes + f.sample_weights.bytes +
                                      f.output.bytes + f.upstream.bytes) /
                             1e6;
        const double predicted = weights + gradient + workspace + batch;
        const double peak = measure_in_child(&m, &f, training) / 1e6;
        fp32_peak = dtype == TBE_FP32 ? peak : fp32_peak;
        print_row(r,
                  (const cell[]){{"shape", .text = shape->name},
                                 {"mode", .text = training ? "training" : "inference"},
                                 {"dtype", .text = dtype_name(dtype)},
                                 {"weights", .number = weights, .decimals = 1},
                                 {"gradient", .number = gradient, .decimals = 1},
                                 {"workspace", .number = workspace, .decimals = 1},
                                 {"batch", .number = batch, .decimals = 1},
                                 {"predicted", .number = predicted, .decimals = 1},
                                 {"measured", .number = peak, .decimals = 1},
                                 {"difference", .number = peak - predicted, .decimals = 1},
                                 {"pct_of_fp32", .number = 100 * peak / fp32_peak, .decimals = 1},
                                 {0}});
        free_model(&m);
    }
}

int main(int argc, char **argv) {
    static options chosen;
    read_options(FOOTPRINT, argc, argv, &chosen);
    report r = {.json = chosen.json};
    for (int w = 0; w < chosen.num_workloads; w++) {
        compare_types(&r, &chosen.workloads[w], &chosen, false);
        if (!chosen.workloads[w].forward_only) {
            compare_types(&r, &chosen.workloads[w], &chosen, true);
        }
    }
    finish_report(&r, legend);
    return EXIT_SUCCESS;
}
