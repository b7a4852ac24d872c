#include "torch/layouts.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "torch/errors.h"

/* A server that goes on loading models with new shapes must not grow for ever. */
enum { MOST_LAYOUTS = 256 };

typedef struct entry {
    known_layout known; /* first, so that its address is the entry's */
    atomic_int holders; /* the cache, and each call that is running on it */
    int32_t dtype;
    device where;
    size_t length;
    char text[];
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *cache[MOST_LAYOUTS]; /* the most recently used first, and then NULLs */

void release_layout(const known_layout *held) {
    entry *e = (entry *)held;
    if (e && --e->holders == 0) {
        tbe_layout_destroy(e->known.layout);
        free_spec(&e->known.shapes);
        free(e);
    }
}

/* In place of the entry at `index`, which it returns. It needs the lock. */
static entry *put_first(entry *e, size_t index) {
    entry *replaced = cache[index];
    memmove(cache + 1, cache, index * sizeof(entry *));
    cache[0] = e;
    e->holders++;
    return replaced;
}

static entry *hold_cached(const char *text, size_t length, const array *weights) {
    entry *found = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; !found && i < MOST_LAYOUTS && cache[i]; i++) {
        entry *e = cache[i];
        if (e->length == length && e->dtype == weights->dtype &&
            e->where.type == weights->where.type && e->where.index == weights->where.index &&
            memcmp(e->text, text, length) == 0) {
            found = put_first(e, i);
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static bool create_layout(const spec *s, const array *weights, tbe_layout **layout) {
    const tbe_dtype dtype = float_type_of(weights->dtype);
    if (s->has_formats && weights->dtype != libtorch.dtype_uint8()) {
        return FAIL("quantised or mixed tables are packed in uint8, and weights has another type");
    }
    if (!s->has_formats && dtype < 0) {
        return FAIL("weights must be float32, float16 or bfloat16");
    }
    const bool uses_gpu = is_on_gpu(weights->where);
    const tbe_layout_spec described = {
        .struct_size = sizeof described,
        .dtype = s->has_formats ? TBE_FP32 : dtype,
        .tables = s->tables,
        .num_tables = s->num_tables,
        .features = s->features,
        .num_features = s->num_features,
        .device = uses_gpu ? TBE_DEVICE_CUDA : TBE_DEVICE_CPU,
        .device_index = uses_gpu ? weights->where.index : 0,
        .table_names = s->names,
    };
    return SUCCEEDS(tbe_layout_create(&described, layout));
}

/* Outside the lock, so that other models' calls go on. Threads that race each add an entry, and
 * all but the last fall out of use. */
static entry *hold_new(const char *text, size_t length, const array *weights) {
    entry *e = calloc(1, sizeof *e + length);
    if (!e) {
        (void)OUT_OF_MEMORY();
        return NULL;
    }
    e->holders = 1;
    e->dtype = weights->dtype;
    e->where = weights->where;
    e->length = length;
    memcpy(e->text, text, length);
    if (!read_spec(text, &e->known.shapes) ||
        !create_layout(&e->known.shapes, weights, &e->known.layout)) {
        release_layout(&e->known);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    entry *oldest = put_first(e, MOST_LAYOUTS - 1);
    pthread_mutex_unlock(&lock);
    release_layout(oldest ? &oldest->known : NULL);
    return e;
}

const known_layout *hold_layout(const char *text, const array *weights) {
    const size_t length = strlen(text);
    entry *e = hold_cached(text, length, weights);
    e = e ? e : hold_new(text, length, weights);
    return e ? &e->known : NULL;
}
