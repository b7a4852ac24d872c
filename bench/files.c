/* The file benchmark: the memory that `tbe convert` needs, the time to map a file, and what a
 * delta costs. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#include "process.h"
#include "report.h"
#include "sampling.h"
#include "tbe/file.h"
#include "timing.h"

enum { WIDTH = 128, ROUNDS = 21, PATH_BYTES = 4096 };

static const char legend[] =
    "Each file holds FP32 tables of width 128. Sizes are in MB (10^6 bytes).\n"
    "convert_peak  the peak resident memory of `tbe convert --dtype fp16`\n"
    "convert_s     its time, from the page cache to a synced file\n"
    "map_us        the median time to open, map, unmap and close the FP32 file\n";

typedef struct checkpoint {
    int64_t tables;
    double bytes;
    char path[PATH_BYTES];
    double times[ROUNDS];
} checkpoint;

/* The first two differ in their data alone, and the others in their headers. */
static checkpoint checkpoints[] = {
    {.tables = 32}, {.tables = 32}, {.tables = 320}, {.tables = 3200}};
enum { NUM_CHECKPOINTS = sizeof checkpoints / sizeof *checkpoints };

static char converted_path[PATH_BYTES];
static char base_path[PATH_BYTES];

static void remove_files(void) {
    for (int i = 0; i < NUM_CHECKPOINTS; i++) {
        (void)unlink(checkpoints[i].path);
    }
    (void)unlink(converted_path);
    (void)unlink(base_path);
}

static void write_checkpoint(checkpoint *c, tbe_pool *pool) {
    const int64_t rows = (int64_t)ceil(c->bytes / (double)c->tables / WIDTH / sizeof(float));
    tbe_table *tables = allocate((size_t)c->tables, sizeof *tables);
    for (int64_t t = 0; t < c->tables; t++) {
        tables[t] = (tbe_table){sizeof(tbe_table), .rows = rows, .width = WIDTH};
    }
    const tbe_layout_spec spec = {sizeof spec, TBE_FP32, .tables = tables, .num_tables = c->tables};
    const tbe_context context = {sizeof context, .pool = pool};
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    require(tbe_layout_create(&spec, &layout));
    require(tbe_buffer_alloc(layout, tbe_weights_bytes(layout), &weights));
    require(tbe_init_uniform(layout, weights, TBE_ALL_TABLES, 1, -1, 1, &context));
    require(tbe_file_save(c->path, layout, weights, TBE_FP32, NULL, NULL));
    c->bytes = (double)weights.bytes;
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
    free(tables);
}

typedef struct mapping {
    tbe_layout *layout;
    tbe_buffer weights;
} mapping;

static void release(mapping m) {
    tbe_buffer_free(&m.weights);
    tbe_layout_destroy(m.layout);
}

static double file_bytes(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 ? (double)about.st_size : NAN;
}

static mapping map(const char *path) {
    tbe_file *file = NULL;
    mapping m = {0};
    require(tbe_file_open(path, NULL, &file));
    require(tbe_file_map(file, NULL, &m.layout, &m.weights));
    tbe_file_close(file);
    return m;
}

static double time_mapping(const char *path) {
    const double start = now_microseconds();
    release(map(path));
    return now_microseconds() - start;
}

/* After a vfork, the child's peak would include this process's. */
static double peak_of_converting(const char *command, const char *path) {
    const pid_t child = fork();
    if (child == 0) {
        (void)dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
        execl(command, command, "convert", path, converted_path, "--dtype", "fp16", (char *)NULL);
        perror(command);
        _exit(EXIT_FAILURE);
    }
    int status = 0;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) != child || status != 0) {
        die("tbe convert failed");
    }
    return (double)usage.ru_maxrss * 1024;
}

static void report_on(report *r, checkpoint *c, const char *command) {
    const double header = file_bytes(c->path) - c->bytes;
    (void)unlink(converted_path);
    const double start = now_microseconds();
    const double peak = peak_of_converting(command, c->path);
    const double seconds = (now_microseconds() - start) / 1e6;
    print_row(r, (const cell[]){{"tables", .number = (double)c->tables},
                                {"header", .number = header / 1e6, .decimals = 3},
                                {"data", .number = c->bytes / 1e6, .decimals = 1},
                                {"convert_peak", .number = peak / 1e6, .decimals = 1},
                                {"convert_s", .number = seconds, .decimals = 2},
                                {"map_us", .number = median(c->times, ROUNDS)},
                                {0}});
}

/* ---- Deltas */

enum { DELTA_TABLES = 32, ONE_ROW_IN = 100, SWAPS = 5 };

static const char delta_legend[] =
    "Each base holds 32 tables, in which 1% of the rows, picked at random, have then changed.\n"
    "delta_%    the delta's size, as a share of the base's\n"
    "save_s     the time to save the delta, with the base in the page cache\n"
    "swap_ms    the median time to open and map the delta, and to unmap its last mapping\n"
    "private    the memory of a mapping, in MB, beyond the base's pages that all share\n"
    "verify_ms  the time to verify the delta with its base\n";

typedef struct row_format {
    const char *name;
    tbe_dtype dtype;
    int64_t width;
} row_format;

/* Rows are compared and copied as bytes, so their values do not matter. Returns the save's time. */
static double write_base_and_delta(row_format format, size_t row_bytes, double bytes) {
    const int64_t rows = (int64_t)ceil(bytes / DELTA_TABLES / (double)row_bytes);
    tbe_table tables[DELTA_TABLES];
    for (int t = 0; t < DELTA_TABLES; t++) {
        tables[t] = (tbe_table){sizeof(tbe_table), .rows = rows, .width = format.width};
    }
    const tbe_layout_spec spec = {sizeof spec, format.dtype, .tables = tables,
                                  .num_tables = DELTA_TABLES};
    mapping m = {0};
    require(tbe_layout_create(&spec, &m.layout));
    require(tbe_buffer_alloc(m.layout, tbe_weights_bytes(m.layout), &m.weights));
    memset(m.weights.data, 1, m.weights.bytes);
    require(tbe_file_save(base_path, m.layout, m.weights, TBE_OWN_DTYPES, NULL, NULL));
    uint64_t state = 1;
    for (size_t at = 0; at < m.weights.bytes; at += row_bytes) {
        if (draw_unit(&state) * ONE_ROW_IN < 1) {
            memset((char *)m.weights.data + at, 2, row_bytes);
        }
    }
    const tbe_save_options saving = {sizeof saving, .base = base_path};
    const double start = now_microseconds();
    require(tbe_file_save(converted_path, m.layout, m.weights, TBE_OWN_DTYPES, &saving, NULL));
    const double seconds = (now_microseconds() - start) / 1e6;
    release(m);
    return seconds;
}

static double time_verifying(const char *path) {
    const double start = now_microseconds();
    tbe_file *file = NULL;
    require(tbe_file_open(path, NULL, &file));
    require(tbe_file_verify(file, TBE_ALL_TABLES));
    tbe_file_close(file);
    return now_microseconds() - start;
}

static void report_on_delta(report *r, row_format format, double bytes) {
    size_t row_bytes = 0;
    require(tbe_row_bytes(format.dtype, format.width, &row_bytes));
    const double save_seconds = write_base_and_delta(format, row_bytes, bytes);
    /* Until rows are looked up, only the pages that the mapping has copied are resident. */
    const options on_cpu = {.device = TBE_DEVICE_CPU};
    const double before = bytes_in_use(&on_cpu);
    mapping current = map(converted_path);
    const double cost = bytes_in_use(&on_cpu) - before;
    double times[SWAPS];
    for (int swap = 0; swap < SWAPS; swap++) {
        const double start = now_microseconds();
        const mapping fresh = map(converted_path);
        release(current);
        current = fresh;
        times[swap] = now_microseconds() - start;
    }
    release(current);
    const double base = file_bytes(base_path);
    print_row(r, (const cell[]){
                     {"format", .text = format.name},
                     {"width", .number = (double)format.width},
                     {"row_bytes", .number = (double)row_bytes},
                     {"base", .number = base / 1e6, .decimals = 1},
                     {"delta_%", .number = 100 * file_bytes(converted_path) / base, .decimals = 3},
                     {"save_s", .number = save_seconds, .decimals = 2},
                     {"swap_ms", .number = median(times, SWAPS) / 1e3},
                     {"private", .number = cost / 1e6},
                     {"verify_ms", .number = time_verifying(converted_path) / 1e3},
                     {0}});
}

static void report_on_deltas(double bytes) {
    static const row_format formats[] = {{"fp32", TBE_FP32, 128}, {"fp16", TBE_FP16, 128},
                                         {"fp16", TBE_FP16, 64},  {"int8", TBE_INT8, 64},
                                         {"fp16", TBE_FP16, 16},  {"int4", TBE_INT4, 32}};
    report r = {0};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        report_on_delta(&r, formats[i], bytes);
    }
    finish_report(&r, delta_legend);
}

int main(int argc, char **argv) {
    char *rest = "";
    const double gigabytes = argc > 3 ? strtod(argv[3], &rest) : 4;
    if (argc < 3 || argc > 4 || *rest || !(gigabytes > 0 && gigabytes < 1e6)) {
        (void)fprintf(stderr, "Usage: %s TBE_COMMAND SCRATCH_FOLDER [GIGABYTES]\n", argv[0]);
        return 2;
    }
    (void)snprintf(converted_path, PATH_BYTES, "%s/files-%d-fp16.tmp", argv[2], (int)getpid());
    (void)snprintf(base_path, PATH_BYTES, "%s/files-%d-base.tmp", argv[2], (int)getpid());
    (void)atexit(remove_files);
    tbe_pool *pool = NULL;
    require(tbe_pool_create(0, &pool));
    for (int i = 0; i < NUM_CHECKPOINTS; i++) {
        checkpoint *c = &checkpoints[i];
        c->bytes = gigabytes * (i == 0 ? 1e9 : 1e6);
        (void)snprintf(c->path, PATH_BYTES, "%s/files-%d-%d.tmp", argv[2], (int)getpid(), i);
        write_checkpoint(c, pool);
    }
    tbe_pool_destroy(pool);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < NUM_CHECKPOINTS; i++) {
            (void)time_mapping(
                checkpoints[i].path); /* refills the caches after the largest header */
            checkpoints[i].times[round] = time_mapping(checkpoints[i].path);
        }
    }
    report r = {0};
    for (int i = 0; i < NUM_CHECKPOINTS; i++) {
        report_on(&r, &checkpoints[i], argv[1]);
    }
    finish_report(&r, legend);
    remove_files();
    printf("\n");
    report_on_deltas(gigabytes * 1e9 / 4);
    return EXIT_SUCCESS;
}
