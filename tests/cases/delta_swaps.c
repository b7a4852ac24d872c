/* Deltas are saved, mapped and swapped in while threads look up, and no answer mixes two versions.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "support/saved.h"

enum { READERS = 3, VERSIONS = 25, VERSIONS_PER_BASE = 8, TABLES = 2, ROWS = 2048, WIDTH = 16 };

/* Every version changes the rows of its own remainder, so each rewrites some of the last one's
 * pages and shares others. A request reads every row, in bags of one. */
enum { PERIOD = 211, BAGS = TABLES * ROWS };

static float value_of(int version, int64_t row) {
    return row % PERIOD == version ? (float)version : -1;
}

typedef struct version {
    int number;
    int holders; /* under the server's lock */
    model tables;
} version;

typedef struct server {
    pthread_mutex_t lock;
    version *current;
    int64_t ids[BAGS];
    int64_t offsets[BAGS + 1];
    atomic_bool stops;
    atomic_int answers[VERSIONS + 1];
    atomic_int wrong_answers;
} server;

static version *hold_current(server *s) {
    pthread_mutex_lock(&s->lock);
    version *v = s->current;
    v->holders++;
    pthread_mutex_unlock(&s->lock);
    return v;
}

static void release(server *s, version *v) {
    pthread_mutex_lock(&s->lock);
    const bool is_last = v && --v->holders == 0;
    pthread_mutex_unlock(&s->lock);
    if (is_last) {
        free_model(v->tables);
        free(v);
    }
}

static bool answers_as_its_version(const server *s, const version *v, float *pooled) {
    const tbe_batch batch = {sizeof batch, .ids64 = s->ids, .num_ids = BAGS,
                             .offsets64 = s->offsets, .num_offsets = BAGS + 1};
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = pooled,
                               .bytes = sizeof(float) * BAGS * WIDTH};
    bool is_right =
        tbe_forward(v->tables.layout, v->tables.weights, &batch, &output, NULL) == TBE_OK;
    for (int64_t i = 0; is_right && i < (int64_t)BAGS * WIDTH; i++) {
        is_right = pooled[i] == value_of(v->number, i / WIDTH / TABLES);
    }
    return is_right;
}

static void *read_until_stopped(void *arg) {
    server *s = arg;
    float *pooled = calloc((size_t)BAGS * WIDTH, sizeof *pooled);
    while (!s->stops) {
        version *v = hold_current(s);
        s->wrong_answers += !pooled || !answers_as_its_version(s, v, pooled);
        s->answers[v->number]++;
        release(s, v);
    }
    free(pooled);
    return NULL;
}

/* Now and then the base is replaced too, under the mappings of the deltas that need the old one. */
static void publish(model trained, int number) {
    float *values = trained.weights.data;
    for (int64_t i = 0; i < (int64_t)BAGS * WIDTH; i++) {
        values[i] = value_of(number, i / WIDTH % ROWS);
    }
    if (number % VERSIONS_PER_BASE == 1) {
        EXPECT_OK(save_model("base", trained, TBE_FP16));
    }
    EXPECT_OK(save_delta("model", trained, TBE_FP16, "base"));
}

static void swap_in(server *s, version *fresh) {
    pthread_mutex_lock(&s->lock);
    version *old = s->current;
    s->current = fresh;
    pthread_mutex_unlock(&s->lock);
    release(s, old);
}

static void publish_and_swap_in(server *s, model trained, int number) {
    publish(trained, number);
    version *fresh = malloc(sizeof *fresh);
    EXPECT(fresh);
    *fresh = (version){number, 1, map_model("model", NULL)};
    swap_in(s, fresh);
}

static void no_answer_mixes_two_versions(void) {
    static server s = {.lock = PTHREAD_MUTEX_INITIALIZER};
    for (int64_t bag = 0; bag < BAGS; bag++) {
        s.ids[bag] = bag % ROWS;
        s.offsets[bag + 1] = bag + 1;
    }
    enter_scratch_folder();
    const tbe_table table = {sizeof table, .rows = ROWS, .width = WIDTH};
    const tbe_table tables[TABLES] = {table, table};
    const tbe_layout_spec spec = {sizeof spec, TBE_FP32, .tables = tables, .num_tables = TABLES};
    model trained = {0};
    EXPECT_OK(tbe_layout_create(&spec, &trained.layout));
    EXPECT_OK(
        tbe_buffer_alloc(trained.layout, tbe_weights_bytes(trained.layout), &trained.weights));
    publish_and_swap_in(&s, trained, 1);
    pthread_t readers[READERS];
    for (int i = 0; i < READERS; i++) {
        EXPECT(pthread_create(&readers[i], NULL, read_until_stopped, &s) == 0);
    }
    for (int number = 2; number <= VERSIONS; number++) {
        publish_and_swap_in(&s, trained, number);
        while (s.answers[number] == 0) { /* so that every version is seen */
            (void)sched_yield();
        }
    }
    s.stops = true;
    for (int i = 0; i < READERS; i++) {
        EXPECT(pthread_join(readers[i], NULL) == 0);
    }
    swap_in(&s, NULL);
    EXPECT_EQUAL(s.wrong_answers, 0);
    free_model(trained);
}

const test_case delta_swaps_cases[] = {
    CASE(no_answer_mixes_two_versions),
    {0},
};
