#include "support/problem.h"

#include <math.h>

#include "support/guarded.h"

double counting_value(const problem *p, int64_t table, int64_t index) {
    const int64_t row = table < 0 ? 0 : index / p->tables[table].width;
    return (double)(row + 1);
}

double random_value(const problem *p, int64_t table, int64_t index) {
    const uint64_t bits =
        random_hash(random_hash(p->seed * 128 + (uint64_t)table) + (uint64_t)index);
    return ldexp((double)(bits >> 32) - 0x1p31, p->exponent_shift - 30 - (int)(bits % 8));
}

double tied_value(const problem *p, int64_t table, int64_t index) {
    static const double values[] = {-3, -1, -0.0, -0.0, 0, 0, 0.5};
    uint64_t state = random_hash(p->seed * 128 + (uint64_t)table) + (uint64_t)index;
    state = random_hash(state);
    return values[random_below(&state, COUNT(values))];
}

double extreme_value(const problem *p, int64_t table, int64_t index) {
    static const double values[] = {NAN, -NAN, INFINITY, -INFINITY, -INFINITY};
    uint64_t state = random_hash(random_hash(p->seed * 128 - (uint64_t)table) + (uint64_t)index);
    const int64_t drawn = random_below(&state, 60);
    return drawn < COUNT(values) ? values[drawn] : tied_value(p, table, index);
}

void add_feature(problem *p, int64_t table, tbe_pooling pooling) {
    EXPECT(p->num_features < MAX_TABLES);
    p->features[p->num_features++] = (tbe_feature){sizeof(tbe_feature), pooling, table};
}

void add_table(problem *p, int64_t rows, int64_t width, tbe_pooling pooling) {
    add_feature(p, p->num_tables, pooling);
    p->tables[p->num_tables++] = (tbe_table){sizeof(tbe_table), .rows = rows, .width = width};
}

void set_padding(problem *p, int64_t table, int64_t id) {
    p->tables[table].flags |= TBE_HAS_PADDING_ID;
    p->tables[table].padding_id = id;
}

void set_dtype(problem *p, int64_t table, tbe_dtype dtype) {
    p->tables[table].flags |= TBE_HAS_DTYPE;
    p->tables[table].dtype = dtype;
}

problem small_problem(tbe_dtype dtype, tbe_pooling pooling) {
    problem p = {.dtype = dtype, .value = counting_value};
    add_table(&p, 4, 4, pooling);
    return p;
}

int64_t *fill_ids(problem *p, int64_t num_ids) {
    int64_t *ids = guarded_alloc(num_ids * 8);
    uint64_t state = p->seed;
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        const int64_t rows = p->tables[locate_bag(p, bag).table].rows;
        for (int64_t i = p->offsets.at[bag]; i < p->offsets.at[bag + 1]; i++) {
            ids[i] = random_below(&state, rows);
        }
    }
    p->ids = (int_list){ids, num_ids};
    return ids;
}

void fill_batch(problem *p, int64_t batch, int64_t length) {
    const int64_t bags = batch * p->num_features;
    int64_t *offsets = guarded_alloc((bags + 1) * 8);
    for (int64_t bag = 0; bag <= bags; bag++) {
        offsets[bag] = bag * length;
    }
    p->offsets = (int_list){offsets, bags + 1};
    p->value = p->value ? p->value : random_value;
    fill_ids(p, bags * length);
}

int64_t *fill_fixed_bags(problem *p, int64_t batch, int_list lengths) {
    EXPECT_EQUAL(lengths.count, p->num_features);
    const int_list starts = p->block_bag_starts;
    const int64_t bags = starts.at ? starts.at[starts.count - 1] : batch * p->num_features;
    int64_t *offsets = guarded_sparse((bags + 1) * 8);
    for (int64_t f = 0, bag = 0; f < p->num_features; f++) {
        const int64_t end =
            starts.at ? starts.at[(f + 1) * (starts.count - 1) / p->num_features] : (f + 1) * batch;
        for (; bag < end; bag++) {
            offsets[bag + 1] = offsets[bag] + lengths.at[f];
        }
    }
    p->offsets = (int_list){offsets, bags + 1};
    p->bag_lengths = (int_list){guarded_copy(lengths.at, lengths.count * 8), lengths.count};
    p->value = p->value ? p->value : random_value;
    return fill_ids(p, offsets[bags]);
}

void fill_sample_weights(problem *p) {
    const problem unscaled = {.seed = p->seed};
    float *weights = guarded_alloc(p->ids.count * 4);
    for (int64_t i = 0; i < p->ids.count; i++) {
        weights[i] = (float)random_value(&unscaled, -2, i);
    }
    p->sample_weights = weights;
}

/* Code 0 stands for the row's first value, and the top code for its last under another seed. So a
 * scale has either sign, also at width 1, and counting values stay exact. The spare half of an odd
 * int4 row's last byte is random too. */
static void fill_quantised_table(const problem *p, int64_t table, unsigned char *row) {
    const tbe_dtype dtype = dtype_of(p, table);
    const int64_t width = p->tables[table].width;
    const int64_t codes = bytes_of_codes(dtype, width);
    problem other = *p;
    other.seed = ~p->seed;
    uint64_t state = p->seed * MAX_TABLES + (uint64_t)table;
    for (int64_t r = 0; r < p->tables[table].rows; r++, row += bytes_of_row(dtype, width)) {
        for (int64_t byte = 0; byte < codes; byte++) {
            row[byte] = (unsigned char)random_below(&state, 256);
        }
        const double first = p->value(p, table, r * width);
        const double last = p->value(&other, table, r * width + width - 1);
        set_element(row + codes, scaling_type(dtype), SCALE, (last - first) / top_code(dtype));
        set_element(row + codes, scaling_type(dtype), BIAS, first);
    }
}

void fill_table(const problem *p, int64_t table, void *first_row) {
    const tbe_dtype dtype = dtype_of(p, table);
    if (is_quantised(dtype)) {
        fill_quantised_table(p, table, first_row);
        return;
    }
    for (int64_t i = 0; i < p->tables[table].rows * p->tables[table].width; i++) {
        set_element(first_row, dtype, i, p->value(p, table, i));
    }
}

void fill_weights(const problem *p, void *weights) {
    for (int64_t t = 0; t < p->num_tables; t++) {
        fill_table(p, t, (char *)weights + table_start_byte(p, t));
    }
}

tbe_layout_spec spec_of(const problem *p, tbe_device device) {
    return (tbe_layout_spec){sizeof(tbe_layout_spec), p->dtype,    p->tables,
                             p->num_tables,           p->features, p->num_features,
                             .device = device};
}

bool is_pooled(const problem *p) { return p->features[0].pooling != TBE_POOL_NONE; }

bool has_max(const problem *p) {
    bool has = false;
    for (int64_t f = 0; f < p->num_features; f++) {
        has |= p->features[f].pooling == TBE_POOL_MAX;
    }
    return has;
}

int64_t num_bags(const problem *p) { return p->offsets.count - 1; }

tbe_dtype dtype_of(const problem *p, int64_t table) {
    return p->tables[table].flags & TBE_HAS_DTYPE ? p->tables[table].dtype : p->dtype;
}

int64_t trained_rows(const problem *p, int64_t table) {
    return is_quantised(dtype_of(p, table)) ? 0 : p->tables[table].rows;
}

int64_t table_bytes(const problem *p, int64_t table) {
    return p->tables[table].rows * bytes_of_row(dtype_of(p, table), p->tables[table].width);
}

int64_t table_start_byte(const problem *p, int64_t table) {
    int64_t before = 0;
    while (table > 0 && !(p->tables[table].flags & TBE_HAS_BYTE_OFFSET)) {
        before += table_bytes(p, --table);
    }
    return p->tables[table].byte_offset + before;
}

int64_t table_start_element(const problem *p, int64_t table) {
    int64_t start = 0;
    for (int64_t t = 0; t < table; t++) {
        start += trained_rows(p, t) * p->tables[t].width;
    }
    return start;
}

int64_t weights_bytes(const problem *p) {
    int64_t bytes = 0;
    for (int64_t t = 0; t < p->num_tables; t++) {
        const int64_t end = table_start_byte(p, t) + table_bytes(p, t);
        bytes = end > bytes ? end : bytes;
    }
    return bytes;
}

tbe_dtype narrowest_gradient(const problem *p) {
    bool has[NUM_FORMATS] = {0};
    for (int64_t t = 0; t < p->num_tables; t++) {
        has[dtype_of(p, t)] = true;
    }
    if (has[TBE_FP32] || has[TBE_FP16] == has[TBE_BF16]) {
        return TBE_FP32;
    }
    return has[TBE_FP16] ? TBE_FP16 : TBE_BF16;
}

static int64_t width_of_features(const problem *p, int64_t count) {
    int64_t width = 0;
    for (int64_t f = 0; f < count; f++) {
        width += p->tables[p->features[f].table].width;
    }
    return width;
}

int64_t output_stride(const problem *p) {
    if (p->block_bag_starts.at) {
        return 0;
    }
    return width_of_features(p, is_pooled(p) ? p->num_features : 1) + p->stride_slack;
}

bag_place locate_bag(const problem *p, int64_t bag) {
    const int64_t *starts = p->block_bag_starts.at;
    if (!starts) {
        const int64_t batch = num_bags(p) / p->num_features;
        const tbe_feature *feature = &p->features[bag / batch];
        return (bag_place){feature->table, feature->pooling,
                           bag % batch * output_stride(p) + width_of_features(p, bag / batch)};
    }
    int64_t block = 0;
    while (starts[block + 1] <= bag) {
        block++;
    }
    const tbe_feature *feature =
        &p->features[block * p->num_features / p->block_output_starts.count];
    return (bag_place){feature->table, feature->pooling,
                       p->block_output_starts.at[block] +
                           (bag - starts[block]) * p->tables[feature->table].width};
}

int64_t output_elements(const problem *p) {
    if (!p->block_bag_starts.at) {
        const int64_t rows = is_pooled(p) ? num_bags(p) / p->num_features : p->ids.count;
        return rows > 0 ? rows * output_stride(p) - p->stride_slack : 0;
    }
    int64_t elements = 0;
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        const bag_place place = locate_bag(p, bag);
        const int64_t end = place.output + p->tables[place.table].width;
        elements = end > elements ? end : elements;
    }
    return elements;
}
