#include "stacks.h"

#include <stdlib.h>

#include "../stopwatch.h"
#include "peer.h"

static const workload *shape_of(const stacks *s) { return s->feed->model->shape; }

static size_t matrix_bytes(int64_t rows, int64_t width) {
    return (size_t)(rows * width) * sizeof(half_bits);
}

/* A place in the latest stack that has the table's width and room for it, or else in a new one. */
static place place_table(stacks *s, int64_t table, int64_t most_rows) {
    const workload *shape = shape_of(s);
    const int64_t width = in_turn(&shape->dims, table);
    const int64_t rows = table_rows(shape, table);
    const int64_t length = shape->poisson ? 0 : in_turn(&shape->lengths, table);
    int64_t i = s->count - 1;
    while (i >= 0 && (s->all[i].width != width || s->all[i].num_rows + rows > most_rows ||
                      s->all[i].num_bags + shape->batch > most_rows)) {
        i--;
    }
    if (i < 0) {
        i = s->count++;
        s->all[i] = (stack){.width = width, .bag_length = length};
    }
    stack *chosen = &s->all[i];
    const place found = {chosen, chosen->num_rows, chosen->num_bags};
    chosen->num_rows += rows;
    chosen->num_bags += shape->batch;
    const bool is_too_long =
        !s->for_backward && length > peer_limits_for(shape->weighted).fixed_bag_length;
    if (length != chosen->bag_length || is_too_long) {
        chosen->bag_length = 0;
    }
    return found;
}

static const char *place_tables(stacks *s) {
    const workload *shape = shape_of(s);
    const peer_limits limits = peer_limits_for(shape->weighted);
    if (s->feed->id_capacity > limits.ids) {
        return "the batch has too many ids for cuEmbed";
    }
    for (int64_t t = 0; t < shape->tables; t++) {
        const int64_t width = in_turn(&shape->dims, t);
        const int64_t most_rows = s->for_backward ? limits.backward_elements / width : INT32_MAX;
        if (!peer_takes_width(width)) {
            return "a width is odd, or too large for cuEmbed";
        }
        if (table_rows(shape, t) > most_rows || shape->batch > most_rows) {
            return "a table or its batch would overflow cuEmbed's 32-bit indices";
        }
        s->places[t] = place_table(s, t, most_rows);
    }
    return NULL;
}

/* Grows a buffer, and loses its contents if it does. */
static void reserve(const stacks *s, tbe_buffer *buffer, size_t bytes) {
    if (bytes > buffer->bytes) {
        tbe_buffer_free(buffer);
        require(tbe_buffer_alloc(s->feed->model->layout, bytes, buffer));
    }
}

static void copy_table(const stacks *s, int64_t table) {
    const model *m = s->feed->model;
    const tbe_buffer target = rows_of_table(s, table);
    int64_t start = 0;
    require(tbe_locate_table(m->layout, table, &start, NULL));
    require_cuda(cudaMemcpyAsync(target.data, (const char *)m->weights.data + start, target.bytes,
                                 cudaMemcpyDeviceToDevice, NULL));
}

const char *open_stacks(stacks *s, const feed *f, bool for_backward) {
    const int64_t tables = f->model->shape->tables;
    *s = (stacks){f, for_backward, .all = allocate((size_t)tables, sizeof(stack)),
                  .places = allocate((size_t)tables, sizeof(place))};
    const char *obstacle = place_tables(s);
    if (obstacle) {
        close_stacks(s);
        return obstacle;
    }
    for (stack *k = s->all; k < s->all + s->count; k++) {
        reserve(s, &k->rows, matrix_bytes(k->num_rows, k->width));
        reserve(s, &k->bags, matrix_bytes(k->num_bags, k->width));
    }
    for (int64_t t = 0; t < tables && !for_backward; t++) {
        copy_table(s, t);
    }
    return NULL;
}

void close_stacks(stacks *s) {
    for (int64_t i = 0; i < s->count; i++) {
        stack *k = &s->all[i];
        tbe_buffer_free(&k->rows);
        tbe_buffer_free(&k->bags);
        tbe_buffer_free(&k->ids);
        tbe_buffer_free(&k->offsets);
        tbe_buffer_free(&k->sample_weights);
        tbe_buffer_free(&k->workspace);
    }
    free(s->all);
    free(s->places);
    *s = (stacks){0};
}

bool has_fixed_hotness(const stacks *s) {
    bool found = false;
    for (int64_t i = 0; i < s->count; i++) {
        found |= s->all[i].bag_length > 0;
    }
    return found;
}

static peer_call call_for(const stack *k, bag_form form) {
    return (peer_call){.rows = k->rows.data,
                       .bags = k->bags.data,
                       .ids = k->ids.data,
                       .offsets = k->offsets.data,
                       .sample_weights = k->sample_weights.data,
                       .workspace = k->workspace.data,
                       .workspace_bytes = k->workspace.bytes,
                       .num_rows = (int32_t)k->num_rows,
                       .width = (int32_t)k->width,
                       .num_bags = (int32_t)k->num_bags,
                       .num_ids = (int32_t)k->num_ids,
                       .bag_length = form == FIXED_HOTNESS ? (int32_t)k->bag_length : 0};
}

static void upload(const stacks *s, tbe_buffer *buffer, const void *source, size_t bytes) {
    reserve(s, buffer, bytes);
    require(tbe_buffer_write(s->feed->model->layout, *buffer, 0, source, bytes, NULL));
}

static void load_stack(const stacks *s, stack *k) {
    const feed *f = s->feed;
    int32_t *ids = allocate((size_t)f->batch.num_ids + 1, sizeof *ids);
    half_bits *weights = allocate((size_t)f->batch.num_ids + 1, sizeof *weights);
    int32_t *offsets = allocate((size_t)k->num_bags + 1, sizeof *offsets);
    int32_t count = 0;
    for (int64_t t = 0; t < shape_of(s)->tables; t++) {
        const place at = s->places[t];
        const int64_t *starts = f->drawn_offsets + t * f->batch_size;
        for (int64_t sample = 0; sample < f->batch_size && at.stack == k; sample++) {
            for (int64_t i = starts[sample]; i < starts[sample + 1]; i++, count++) {
                ids[count] = (int32_t)(at.first_row + f->drawn_ids[i]);
                weights[count] = f->drawn_weights && f->drawn_weights[i] == 2 ? HALF_TWO : HALF_ONE;
            }
            offsets[at.first_bag + sample + 1] = count;
        }
    }
    k->num_ids = count;
    upload(s, &k->ids, ids, (size_t)count * sizeof *ids);
    upload(s, &k->offsets, offsets, (size_t)(k->num_bags + 1) * sizeof *offsets);
    if (f->drawn_weights) {
        upload(s, &k->sample_weights, weights, (size_t)count * sizeof *weights);
    }
    if (s->for_backward) {
        const peer_call call = call_for(k, CSR);
        reserve(s, &k->workspace, peer_workspace_bytes(&call));
    }
    free(ids);
    free(weights);
    free(offsets);
}

void load_batch(const stacks *s) {
    for (int64_t i = 0; i < s->count; i++) {
        load_stack(s, &s->all[i]);
    }
}

void run_stacks(const stacks *s, operation pass, bag_form form) {
    for (int64_t i = 0; i < s->count; i++) {
        const peer_call call = call_for(&s->all[i], form);
        if (pass == FORWARD) {
            peer_forward(&call);
        } else {
            peer_backward(&call, pass == BACKWARD);
        }
    }
    require_cuda(cudaGetLastError());
}

static tbe_buffer slice(tbe_buffer matrix, int64_t first_row, int64_t rows, int64_t width) {
    return (tbe_buffer){.data = (char *)matrix.data + matrix_bytes(first_row, width),
                        .bytes = matrix_bytes(rows, width)};
}

tbe_buffer rows_of_table(const stacks *s, int64_t table) {
    const place at = s->places[table];
    return slice(at.stack->rows, at.first_row, table_rows(shape_of(s), table), at.stack->width);
}

tbe_buffer bags_of_table(const stacks *s, int64_t table) {
    const place at = s->places[table];
    return slice(at.stack->bags, at.first_bag, s->feed->batch_size, at.stack->width);
}
