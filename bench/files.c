/* The file benchmark: the memory that `tbe convert` needs, and the time to map a file. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"
#include "report.h"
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

static void remove_files(void) {
    for (int i = 0; i < NUM_CHECKPOINTS; i++) {
        (void)unlink(checkpoints[i].path);
    }
    (void)unlink(converted_path);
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

static double time_mapping(const char *path) {
    const double start = now_microseconds();
    tbe_file *file = NULL;
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    require(tbe_file_open(path, NULL, &file));
    require(tbe_file_map(file, NULL, &layout, &weights));
    tbe_file_close(file);
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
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
    struct stat about;
    const double header = stat(c->path, &about) == 0 ? (double)about.st_size - c->bytes : NAN;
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

int main(int argc, char **argv) {
    char *rest = "";
    const double gigabytes = argc > 3 ? strtod(argv[3], &rest) : 4;
    if (argc < 3 || argc > 4 || *rest || !(gigabytes > 0 && gigabytes < 1e6)) {
        (void)fprintf(stderr, "Usage: %s TBE_COMMAND SCRATCH_FOLDER [GIGABYTES]\n", argv[0]);
        return 2;
    }
    (void)snprintf(converted_path, PATH_BYTES, "%s/files-%d-fp16.tmp", argv[2], (int)getpid());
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
    return EXIT_SUCCESS;
}
