/* The memory benchmark: what the size queries predict, beside the peak that the kernel saw. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"
#include "model.h"
#include "report.h"

enum { STEPS = 3, IMPORT_FLOATS = 1 << 16, IMPORT_ROWS = 1024 };

static const char legend[] =
    "Sizes are in MB (10^6 bytes). Each row is a process of its own, which creates and "
    "initialises\n"
    "the tables, imports every row from FP32 in small pieces, and runs three steps.\n"
    "batch      ids, offsets, sample weights, the output and, in training, its gradient\n"
    "measured   peak resident memory above the process's baseline; on a GPU, its memory in use\n";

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
        const size_t bytes = (size_t)(step * width) * sizeof(float);
        void *piece = allocate(bytes, 1);
        memset(piece, 0x3c, bytes);
        const tbe_const_matrix source = {sizeof source, TBE_FP32, piece, bytes, 0};
        for (int64_t next = 0; next < table_rows(m->shape, t);) {
            int64_t rows[IMPORT_ROWS];
            int64_t count = 0;
            while (count < step && next < table_rows(m->shape, t)) {
                rows[count++] = next++;
            }
            require(tbe_import_rows(m->layout, m->weights, t, rows, count, &source, NULL));
        }
        free(piece);
    }
}

static double peak_of_steps(model *m, feed *f, bool training) {
    const bool on_gpu = m->options->device == TBE_DEVICE_CUDA;
    const double baseline = on_gpu ? gpu_bytes_in_use() : status_bytes("VmRSS:");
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
    check_feed(f);
    /* Nothing has been freed on the GPU, so its use is at its peak. */
    return (on_gpu ? gpu_bytes_in_use() : status_bytes("VmHWM:")) - baseline;
}

typedef struct sizes {
    double weights;
    double gradient;
    double workspace;
    double batch;
    double peak;
} sizes;

static sizes measure(const workload *shape, const options *chosen, tbe_dtype dtype, bool training) {
    model m = describe_model(shape, chosen, dtype);
    feed f = describe_feed(&m, shape->batch, training);
    const size_t batch =
        f.ids.bytes + f.offsets.bytes + f.sample_weights.bytes + f.output.bytes + f.upstream.bytes;
    sizes s = {(double)tbe_weights_bytes(m.layout) / 1e6,
               training ? (double)gradient_bytes(&m) / 1e6 : 0, (double)f.workspace.bytes / 1e6,
               (double)batch / 1e6, 0};
    s.peak = peak_of_steps(&m, &f, training) / 1e6;
    return s;
}

/* A process's peak never falls, so each measurement gets a new one. The parent creates no layout,
 * as CUDA does not survive a fork. */
static sizes measure_in_child(const workload *shape, const options *chosen, tbe_dtype dtype,
                              bool training) {
    int ends[2];
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) {
        die_of("cannot start a process");
    }
    sizes s = {0};
    if (child == 0) {
        s = measure(shape, chosen, dtype, training);
        _exit(write(ends[1], &s, sizeof s) != sizeof s);
    }
    close(ends[1]);
    const bool answered = read(ends[0], &s, sizeof s) == sizeof s;
    close(ends[0]);
    int status = 0;
    if (waitpid(child, &status, 0) != child || !answered) {
        if (!WIFEXITED(status)) { /* otherwise it has said why */
            (void)fprintf(stderr, "error: the run of %s ended early; is there enough memory?\n",
                          shape->name);
        }
        exit(EXIT_FAILURE);
    }
    return s;
}

static void compare_types(report *r, const workload *shape, const options *chosen, bool training) {
    double fp32_peak = NAN;
    for (tbe_dtype dtype = TBE_FP32; dtype <= TBE_BF16; dtype++) {
        const sizes s = measure_in_child(shape, chosen, dtype, training);
        const double predicted = s.weights + s.gradient + s.workspace + s.batch;
        fp32_peak = dtype == TBE_FP32 ? s.peak : fp32_peak;
        print_row(r,
                  (const cell[]){{"shape", .text = shape->name},
                                 {"mode", .text = training ? "training" : "inference"},
                                 {"dtype", .text = dtype_name(dtype)},
                                 {"weights", .number = s.weights, .decimals = 1},
                                 {"gradient", .number = s.gradient, .decimals = 1},
                                 {"workspace", .number = s.workspace, .decimals = 1},
                                 {"batch", .number = s.batch, .decimals = 1},
                                 {"predicted", .number = predicted, .decimals = 1},
                                 {"measured", .number = s.peak, .decimals = 1},
                                 {"difference", .number = s.peak - predicted, .decimals = 1},
                                 {"pct_of_fp32", .number = 100 * s.peak / fp32_peak, .decimals = 1},
                                 {0}});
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
