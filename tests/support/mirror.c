/* Lets the cases, which use host memory, run on a GPU. The linker routes the API's calls here
 * (--wrap). With a CUDA layout, each argument in guarded memory is copied to the device, and back
 * after the call. It goes to the arena if that is on and has room, or else to an allocation of its
 * own size, and keeps its alignment either way. Other pointers pass. */
#include <stdlib.h>
#include <string.h>

#include "support/arena.h"
#include "support/guarded.h"
#include "support/micro_batches.h"

enum { MOST_COPIES = 16 + 4 * MAX_MICRO_BATCHES };

/* Of a buffer past a gigabyte only the two ends are mirrored, which is all that the cases touch. */
enum { SPARSE_BYTES = 1 << 30, SPARSE_END_BYTES = 1 << 16 };

typedef struct copy {
    const guarded_range *host;
    arena_slot slot;
    tbe_buffer device; /* this and the skew are for a copy that has no slot */
    size_t skew;
} copy;

typedef struct mirror {
    const tbe_layout *layout;
    bool has_arena;
    int count;
    copy copies[MOST_COPIES];
    tbe_context plain; /* the call's stream, for the copies */
    tbe_context context;
    tbe_batch batches[MAX_MICRO_BATCHES];
    tbe_const_matrix upstreams[MAX_MICRO_BATCHES];
    tbe_micro_batch micro_batches[MAX_MICRO_BATCHES];
    tbe_optimizer optimizer;
    tbe_gradients gradients;
    tbe_sparse_gradient sparse;
} mirror;

typedef void (*move_fn)(const mirror *m, const copy *c, size_t start, size_t bytes);

static void upload(const mirror *m, const copy *c, size_t start, size_t bytes) {
    EXPECT_OK(tbe_buffer_write(m->layout, c->device, c->skew + start, c->host->data + start, bytes,
                               &m->plain));
}

static void take_back(const copy *c, size_t start, const char *fetched, size_t bytes) {
    char *home = c->host->data + start;
    if (c->host->is_read_only) {
        EXPECT_THAT(memcmp(fetched, home, bytes) == 0, "an input was written to");
    } else {
        memcpy(home, fetched, bytes);
    }
}

static void download(const mirror *m, const copy *c, size_t start, size_t bytes) {
    char *fetched = malloc(bytes + 1);
    EXPECT(fetched);
    EXPECT_OK(tbe_buffer_read(m->layout, c->device, c->skew + start, fetched, bytes, &m->plain));
    take_back(c, start, fetched, bytes);
    free(fetched);
}

static void move(const mirror *m, const copy *c, move_fn how) {
    const size_t bytes = (size_t)c->host->bytes;
    if (bytes < SPARSE_BYTES) {
        how(m, c, 0, bytes);
    } else {
        how(m, c, 0, SPARSE_END_BYTES);
        how(m, c, bytes - SPARSE_END_BYTES, SPARSE_END_BYTES);
    }
}

static void add_copy(mirror *m, const guarded_range *host) {
    EXPECT(m->count < MOST_COPIES);
    copy *c = &m->copies[m->count++];
    *c = (copy){host, .skew = (uintptr_t)host->data % DEVICE_ALIGNMENT};
    m->has_arena = m->has_arena || borrow_arena(m->layout);
    if (m->has_arena) {
        c->slot = add_to_arena(host->data, (size_t)host->bytes);
    }
    if (!c->slot.device) {
        EXPECT_OK(tbe_buffer_alloc(m->layout, c->skew + (size_t)(host->bytes > 0 ? host->bytes : 1),
                                   &c->device));
        move(m, c, upload);
    }
}

static void *on_device(mirror *m, const void *pointer) {
    const guarded_range *host =
        tbe_layout_device(m->layout) == TBE_DEVICE_CUDA ? guarded_holder(pointer) : NULL;
    if (!host) {
        return (void *)pointer;
    }
    copy *c = m->copies;
    while (c < m->copies + m->count && c->host != host) {
        c++;
    }
    if (c == m->copies + m->count) {
        add_copy(m, host);
    }
    char *start = c->slot.device ? c->slot.device : (char *)c->device.data + c->skew;
    return start + ((const char *)pointer - host->data);
}

static tbe_buffer buffer_on_device(mirror *m, tbe_buffer buffer) {
    buffer.data = on_device(m, buffer.data);
    return buffer;
}

static const tbe_context *begin(mirror *m, const tbe_layout *layout, const tbe_context *context) {
    *m = (mirror){layout, .plain = {sizeof m->plain, .stream = context ? context->stream : NULL}};
    if (!context) {
        return NULL;
    }
    m->context = *context;
    m->context.workspace = buffer_on_device(m, context->workspace);
    m->context.fault_record = buffer_on_device(m, context->fault_record);
    return &m->context;
}

/* After the last argument has its place, and before the call. */
static void finish_upload(const mirror *m) {
    if (m->has_arena) {
        upload_arena(m->layout, &m->plain);
    }
}

static tbe_status end(mirror *m, tbe_status status) {
    if (m->has_arena) {
        download_arena(m->layout, &m->plain);
    }
    for (copy *c = m->copies; c < m->copies + m->count; c++) {
        if (c->slot.device) {
            take_back(c, 0, c->slot.image, (size_t)c->host->bytes);
        } else {
            move(m, c, download);
            tbe_buffer_free(&c->device);
        }
    }
    if (m->has_arena) {
        return_arena();
    }
    return status;
}

static const tbe_batch *batch_on_device(mirror *m, const tbe_batch *batch, int64_t index) {
    if (!batch) {
        return NULL;
    }
    tbe_batch *moved = &m->batches[index];
    *moved = *batch;
    moved->ids64 = on_device(m, batch->ids64);
    moved->ids32 = on_device(m, batch->ids32);
    moved->offsets64 = on_device(m, batch->offsets64);
    moved->offsets32 = on_device(m, batch->offsets32);
    moved->sample_weights = on_device(m, batch->sample_weights);
    return moved;
}

static const tbe_const_matrix *upstream_on_device(mirror *m, const tbe_const_matrix *upstream,
                                                  int64_t index) {
    if (!upstream) {
        return NULL;
    }
    m->upstreams[index] = *upstream;
    m->upstreams[index].data = on_device(m, upstream->data);
    return &m->upstreams[index];
}

/* A longer list than the mirror has room for passes as it is. */
static const tbe_micro_batch *list_on_device(mirror *m, const tbe_micro_batch *list,
                                             int64_t count) {
    if (!list || count > MAX_MICRO_BATCHES) {
        return list;
    }
    for (int64_t i = 0; i < count; i++) {
        m->micro_batches[i] = (tbe_micro_batch){batch_on_device(m, list[i].batch, i),
                                                upstream_on_device(m, list[i].upstream, i)};
    }
    return m->micro_batches;
}

static const tbe_optimizer *optimizer_on_device(mirror *m, const tbe_optimizer *optimizer) {
    tbe_optimizer *moved = &m->optimizer;
    *moved = *optimizer;
    moved->gradient_scale = on_device(m, moved->gradient_scale);
    moved->steps = buffer_on_device(m, moved->steps);
    moved->momentum = buffer_on_device(m, moved->momentum);
    moved->squares = buffer_on_device(m, moved->squares);
    moved->device_learning_rate = on_device(m, moved->device_learning_rate);
    moved->skip = on_device(m, moved->skip);
    moved->per_table = buffer_on_device(m, moved->per_table);
    return moved;
}

static const tbe_gradients *gradients_on_device(mirror *m, const tbe_gradients *gradients) {
    m->gradients = *gradients;
    m->gradients.tables = buffer_on_device(m, gradients->tables);
    m->gradients.sample_weights = on_device(m, gradients->sample_weights);
    if (gradients->sparse) {
        m->sparse = *gradients->sparse;
        m->sparse.starts = buffer_on_device(m, m->sparse.starts);
        m->sparse.rows = buffer_on_device(m, m->sparse.rows);
        m->sparse.values = buffer_on_device(m, m->sparse.values);
        m->gradients.sparse = &m->sparse;
    }
    return &m->gradients;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(tbe_forward) __real_tbe_forward, __wrap_tbe_forward;
__typeof__(tbe_backward) __real_tbe_backward, __wrap_tbe_backward;
__typeof__(tbe_zero_gradient_rows) __real_tbe_zero_gradient_rows, __wrap_tbe_zero_gradient_rows;

tbe_status __wrap_tbe_forward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                              const tbe_matrix *output, const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    tbe_matrix moved = *output;
    moved.data = on_device(&m, output->data);
    weights = buffer_on_device(&m, weights);
    batch = batch_on_device(&m, batch, 0);
    finish_upload(&m);
    return end(&m, __real_tbe_forward(layout, weights, batch, &moved, context));
}

tbe_status __wrap_tbe_backward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                               const tbe_const_matrix *upstream, const tbe_gradients *gradients,
                               const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    upstream = upstream_on_device(&m, upstream, 0);
    weights = buffer_on_device(&m, weights);
    batch = batch_on_device(&m, batch, 0);
    gradients = gradients_on_device(&m, gradients);
    finish_upload(&m);
    return end(&m, __real_tbe_backward(layout, weights, batch, upstream, gradients, context));
}

tbe_status __wrap_tbe_zero_gradient_rows(const tbe_layout *layout, const tbe_batch *batch,
                                         const tbe_gradients *gradients,
                                         const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    batch = batch_on_device(&m, batch, 0);
    gradients = gradients_on_device(&m, gradients);
    finish_upload(&m);
    return end(&m, __real_tbe_zero_gradient_rows(layout, batch, gradients, context));
}

__typeof__(tbe_step) __real_tbe_step, __wrap_tbe_step;

tbe_status __wrap_tbe_step(const tbe_layout *layout, tbe_buffer weights,
                           const tbe_gradients *gradients, const tbe_optimizer *optimizer,
                           const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    optimizer = optimizer_on_device(&m, optimizer);
    weights = buffer_on_device(&m, weights);
    gradients = gradients_on_device(&m, gradients);
    finish_upload(&m);
    return end(&m, __real_tbe_step(layout, weights, gradients, optimizer, context));
}

__typeof__(tbe_fused_step) __real_tbe_fused_step, __wrap_tbe_fused_step;
__typeof__(tbe_gradient_norms) __real_tbe_gradient_norms, __wrap_tbe_gradient_norms;

tbe_status __wrap_tbe_fused_step(const tbe_layout *layout, tbe_buffer weights,
                                 const tbe_micro_batch *list, int64_t count,
                                 const tbe_optimizer *optimizer, const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    optimizer = optimizer_on_device(&m, optimizer);
    weights = buffer_on_device(&m, weights);
    list = list_on_device(&m, list, count);
    finish_upload(&m);
    return end(&m, __real_tbe_fused_step(layout, weights, list, count, optimizer, context));
}

tbe_status __wrap_tbe_gradient_norms(const tbe_layout *layout, const tbe_micro_batch *list,
                                     int64_t count, const float *scale, tbe_norms *norms,
                                     const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    list = list_on_device(&m, list, count);
    scale = on_device(&m, scale);
    norms = on_device(&m, norms);
    finish_upload(&m);
    return end(&m, __real_tbe_gradient_norms(layout, list, count, scale, norms, context));
}

__typeof__(tbe_gradient_norms_with_weights) __real_tbe_gradient_norms_with_weights,
    __wrap_tbe_gradient_norms_with_weights;

tbe_status __wrap_tbe_gradient_norms_with_weights(const tbe_layout *layout, tbe_buffer weights,
                                                  const tbe_micro_batch *list, int64_t count,
                                                  const float *scale, tbe_norms *norms,
                                                  const tbe_context *context) {
    mirror m;
    context = begin(&m, layout, context);
    weights = buffer_on_device(&m, weights);
    list = list_on_device(&m, list, count);
    scale = on_device(&m, scale);
    norms = on_device(&m, norms);
    finish_upload(&m);
    return end(&m, __real_tbe_gradient_norms_with_weights(layout, weights, list, count, scale,
                                                          norms, context));
}

/* The calls whose one device argument is the weights: their own parameters, then their names. */
#define WRAP_TABLE_CALL(name, parameters, ...)                                                     \
    __typeof__(name) __real_##name, __wrap_##name;                                                 \
    tbe_status __wrap_##name(const tbe_layout *layout, tbe_buffer weights, int64_t table,          \
                             UNPARENTHESISED parameters, const tbe_context *context) {             \
        mirror m;                                                                                  \
        context = begin(&m, layout, context);                                                      \
        weights = buffer_on_device(&m, weights);                                                   \
        finish_upload(&m);                                                                         \
        return end(&m, __real_##name(layout, weights, table, __VA_ARGS__, context));               \
    }
#define UNPARENTHESISED(...) __VA_ARGS__

WRAP_TABLE_CALL(tbe_init_uniform, (uint64_t seed, float low, float high), seed, low, high)
WRAP_TABLE_CALL(tbe_init_normal, (uint64_t seed, float mean, float stddev), seed, mean, stddev)
WRAP_TABLE_CALL(tbe_import_table, (const tbe_const_matrix *source), source)
WRAP_TABLE_CALL(tbe_export_table, (const tbe_matrix *target), target)
WRAP_TABLE_CALL(tbe_import_rows,
                (const int64_t *rows, int64_t count, const tbe_const_matrix *source), rows, count,
                source)
WRAP_TABLE_CALL(tbe_export_rows, (const int64_t *rows, int64_t count, const tbe_matrix *target),
                rows, count, target)
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
