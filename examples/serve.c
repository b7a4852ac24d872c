/* Several threads answer requests from a mapped file, while new versions of it are swapped in.
 *
 *   serve                 makes a model of its own, and replaces it 20 times while serving it
 *   serve FILE [SECONDS]  serves your file, and picks up each whole file or delta that replaces it
 *
 * A request holds on to one version from start to end, so no answer mixes two. The last holder of
 * an old version unmaps it.
 */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tbe/file.h>
#include <time.h>
#include <unistd.h>

enum { WORKERS = 4, IDS_PER_BAG = 8, DEMO_VERSIONS = 21, POLL_MILLISECONDS = 20 };

/* ---- One version of the model */

typedef struct model {
    atomic_int holders;
    tbe_layout *layout;
    tbe_buffer weights;
    /* A real server gets its requests from outside. This one repeats a single request, and holds
     * every answer against the first. */
    int64_t *ids;
    int64_t *offsets;
    tbe_batch request;
    float *first_answer;
    size_t answer_bytes;
} model;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) {
        abort();
    }
    return memory;
}

static void destroy(model *m) {
    tbe_buffer_free(&m->weights);
    tbe_layout_destroy(m->layout);
    free(m->ids);
    free(m->offsets);
    free(m->first_answer);
    free(m);
}

static void release(model *m) {
    if (m && --m->holders == 0) {
        destroy(m);
    }
}

static tbe_status answer(const model *m, float *pooled) {
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = pooled, .bytes = m->answer_bytes};
    return tbe_forward(m->layout, m->weights, &m->request, &output, NULL);
}

/* One sample, with ids from end to end of each table. */
static void make_request(model *m, const tbe_file *file) {
    int64_t features = 0;
    (void)tbe_file_summary(file, NULL, &features, NULL);
    m->ids = allocate((size_t)features * IDS_PER_BAG, sizeof *m->ids);
    m->offsets = allocate((size_t)features + 1, sizeof *m->offsets);
    tbe_feature feature = {.struct_size = sizeof feature};
    tbe_table table = {.struct_size = sizeof table};
    int64_t count = 0;
    for (int64_t f = 0; f < features; f++) {
        (void)tbe_file_feature(file, f, &feature);
        (void)tbe_file_table(file, feature.table, &table, NULL, NULL);
        for (int64_t i = 0; i < IDS_PER_BAG && table.rows > 0; i++) {
            m->ids[count++] = (table.rows - 1) * i / (IDS_PER_BAG - 1);
        }
        m->offsets[f + 1] = count;
    }
    m->request = (tbe_batch){sizeof m->request, .ids64 = m->ids, .num_ids = count,
                             .offsets64 = m->offsets, .num_offsets = features + 1};
    const int64_t rows = feature.pooling == TBE_POOL_NONE ? count : 1;
    m->answer_bytes = (size_t)(rows * tbe_output_width(m->layout)) * sizeof(float);
    m->first_answer = allocate(m->answer_bytes, 1);
}

static model *open_model(const char *path) {
    model *m = allocate(1, sizeof *m);
    tbe_file *file = NULL;
    bool failed =
        tbe_file_open(path, NULL, &file) || tbe_file_map(file, NULL, &m->layout, &m->weights);
    if (!failed) {
        make_request(m, file);
        failed = answer(m, m->first_answer);
    }
    tbe_file_close(file);
    if (failed) {
        (void)fprintf(stderr, "%s\n", tbe_last_error());
        destroy(m);
        return NULL;
    }
    m->holders = 1;
    return m;
}

/* ---- The server */

typedef struct server {
    const char *path;
    struct stat seen; /* the file that was last tried */
    int versions;
    pthread_mutex_t lock; /* of `current`, and held for no longer than it takes to copy that */
    model *current;
    atomic_bool stops;
    atomic_long answers;
    atomic_long failed;
    atomic_long mixed;
} server;

static model *hold_current(server *s) {
    pthread_mutex_lock(&s->lock);
    model *m = s->current;
    m->holders++;
    pthread_mutex_unlock(&s->lock);
    return m;
}

/* A save renames a new file over the old. If that one does not open, the old goes on serving. */
static void swap_in_if_replaced(server *s) {
    struct stat now;
    if (s->current &&
        (stat(s->path, &now) != 0 ||
         (now.st_ino == s->seen.st_ino && now.st_ctim.tv_sec == s->seen.st_ctim.tv_sec &&
          now.st_ctim.tv_nsec == s->seen.st_ctim.tv_nsec))) {
        return;
    }
    (void)stat(s->path, &s->seen);
    model *fresh = open_model(s->path);
    if (fresh) {
        printf("version %d answers %g\n", ++s->versions, fresh->first_answer[0]);
        (void)fflush(stdout);
        pthread_mutex_lock(&s->lock);
        model *old = s->current;
        s->current = fresh;
        pthread_mutex_unlock(&s->lock);
        release(old);
    }
}

static void *work(void *arg) {
    server *s = arg;
    while (!s->stops) {
        model *m = hold_current(s);
        float *pooled = allocate(m->answer_bytes, 1);
        if (answer(m, pooled) != TBE_OK) {
            s->failed++;
        } else if (memcmp(pooled, m->first_answer, m->answer_bytes) != 0) {
            s->mixed++;
        }
        s->answers++;
        free(pooled);
        release(m);
    }
    return NULL;
}

/* ---- What a trainer would do, in a process of its own: every weight is the version's number */

static bool publish(const char *path, int version) {
    const tbe_table tables[] = {{sizeof(tbe_table), .rows = 5000, .width = 32},
                                {sizeof(tbe_table), .rows = 100 + version, .width = 16}};
    const tbe_layout_spec spec = {sizeof spec, TBE_FP32, .tables = tables, .num_tables = 2};
    const float value = (float)version;
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    const bool failed = tbe_layout_create(&spec, &layout) ||
                        tbe_buffer_alloc(layout, tbe_weights_bytes(layout), &weights) ||
                        tbe_init_uniform(layout, weights, TBE_ALL_TABLES, 0, value, value, NULL) ||
                        tbe_file_save(path, layout, weights, TBE_FP16, NULL, NULL);
    if (failed) {
        (void)fprintf(stderr, "%s\n", tbe_last_error());
    }
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
    return !failed;
}

static bool serve(const char *path, long polls, bool publishes) {
    server s = {.path = path, .lock = PTHREAD_MUTEX_INITIALIZER};
    swap_in_if_replaced(&s);
    if (!s.current) {
        return false;
    }
    pthread_t workers[WORKERS];
    int started = 0;
    while (started < WORKERS && pthread_create(&workers[started], NULL, work, &s) == 0) {
        started++;
    }
    bool is_well = started == WORKERS;
    for (long poll = 0; poll < polls && is_well; poll++) {
        is_well = !publishes || publish(path, s.versions + 1);
        (void)nanosleep(&(struct timespec){.tv_nsec = POLL_MILLISECONDS * 1000000L}, NULL);
        swap_in_if_replaced(&s);
    }
    s.stops = true;
    while (started > 0) {
        pthread_join(workers[--started], NULL);
    }
    release(s.current);
    printf("%ld answers from %d versions: %ld failed, %ld mixed\n", (long)s.answers, s.versions,
           (long)s.failed, (long)s.mixed);
    return is_well && s.failed == 0 && s.mixed == 0;
}

static bool run_demo(void) {
    char folder[] = "/tmp/tbe-serve-XXXXXX";
    if (!mkdtemp(folder)) {
        perror(folder);
        return false;
    }
    char path[sizeof folder + 32];
    (void)snprintf(path, sizeof path, "%s/model.safetensors", folder);
    const bool is_well = publish(path, 1) && serve(path, DEMO_VERSIONS - 1, true);
    (void)unlink(path);
    (void)rmdir(folder);
    return is_well;
}

int main(int argc, char **argv) {
    char *rest = "";
    const double seconds = argc > 2 ? strtod(argv[2], &rest) : 10;
    if (argc > 3 || (argc > 1 && argv[1][0] == '-') || *rest || !(seconds > 0 && seconds < 1e9)) {
        (void)fprintf(stderr, "Usage: %s [FILE [SECONDS]]\n", argv[0]);
        return 2;
    }
    const long polls = (long)(seconds * 1000 / POLL_MILLISECONDS) + 1;
    return (argc > 1 ? serve(argv[1], polls, false) : run_demo()) ? EXIT_SUCCESS : EXIT_FAILURE;
}
