#include "support/random_problems.h"

#include "support/guarded.h"

bool one_in(uint64_t *state, int64_t n) { return random_below(state, n) == 0; }

static void draw_tables(problem *p, uint64_t *state, bool pooled) {
    static const int64_t width_limits[] = {4, 20, 70, 150};
    const int64_t only_width = 1 + random_below(state, 40);
    const int64_t num_tables = 1 + random_below(state, 5);
    const bool mixes_formats = one_in(state, 2);
    p->dtype = (tbe_dtype)random_below(state, mixes_formats ? NUM_FORMATS : 3);
    for (int64_t t = 0; t < num_tables; t++) {
        const int64_t width = 1 + random_below(state, width_limits[random_below(state, 4)]);
        const int64_t rows = 1 + random_below(state, one_in(state, 2) ? 6 : 400);
        add_table(p, rows, pooled ? width : only_width, TBE_POOL_SUM);
        if (mixes_formats && !one_in(state, 4)) {
            set_dtype(p, t, (tbe_dtype)random_below(state, NUM_FORMATS));
        }
        if (one_in(state, 3)) {
            set_padding(p, t, random_below(state, 4) - 1);
        }
        if (one_in(state, 4)) {
            p->tables[t].byte_offset = table_start_byte(p, t) + random_below(state, 9);
            p->tables[t].flags |= TBE_HAS_BYTE_OFFSET;
        }
    }
    p->num_features = 0;
    for (int64_t f = random_below(state, 6); f >= 0; f--) {
        add_feature(p, random_below(state, num_tables),
                    pooled ? (tbe_pooling)random_below(state, 2) : TBE_POOL_NONE);
    }
}

/* Blocks of any size, with outputs in any order and gaps between them. Returns the bags' count. */
static int64_t draw_blocks(problem *p, uint64_t *state, int64_t most_bags) {
    const int64_t per_feature = 1 + random_below(state, 3);
    const int64_t count = p->num_features * per_feature;
    int64_t *bag_starts = guarded_sparse((count + 1) * 8);
    int64_t *output_starts = guarded_sparse(count * 8);
    int64_t *order = guarded_sparse(count * 8);
    for (int64_t k = 0; k < count; k++) {
        bag_starts[k + 1] = bag_starts[k] + random_below(state, most_bags / per_feature + 2);
        const int64_t other = random_below(state, k + 1);
        order[k] = order[other];
        order[other] = k;
    }
    for (int64_t i = 0, next = 0; i < count; i++) {
        const int64_t k = order[i];
        const int64_t width = p->tables[p->features[k / per_feature].table].width;
        output_starts[k] = next + random_below(state, 2);
        next = output_starts[k] + (bag_starts[k + 1] - bag_starts[k]) * width;
    }
    p->block_bag_starts = (int_list){bag_starts, count + 1};
    p->block_output_starts = (int_list){output_starts, count};
    return bag_starts[count];
}

/* Some of the ids in bags become bad, if those are skipped, and in some batches many become 0. */
static void disturb_ids(const problem *p, uint64_t *state, int64_t *ids) {
    const bool is_skewed = one_in(state, 3);
    for (int64_t i = p->offsets.at[0]; i < p->offsets.at[num_bags(p)]; i++) {
        if (p->on_bad_id == TBE_SKIP_BAD_IDS && one_in(state, 10)) {
            ids[i] = one_in(state, 2) ? -1 : 400;
        } else if (is_skewed && one_in(state, 2)) {
            ids[i] = 0;
        }
    }
}

static void draw_bags(problem *p, uint64_t *state, int64_t bags) {
    const int64_t usual = 2 + random_below(state, 24);
    int64_t *offsets = guarded_alloc((bags + 1) * 8);
    offsets[0] = random_below(state, 3);
    for (int64_t bag = 0; bag < bags; bag++) {
        offsets[bag + 1] = offsets[bag] + random_below(state, one_in(state, bags) ? 3000 : usual);
    }
    p->offsets = (int_list){offsets, bags + 1};
    int64_t *ids = fill_ids(p, offsets[bags] + random_below(state, 3));
    /* Ids outside every bag are filler, or here valid, so that reading one changes a result. */
    for (int64_t i = 0; i < p->ids.count && p->seed % 2 == 1; i++) {
        ids[i] = i < offsets[0] || i >= offsets[bags] ? 0 : ids[i];
    }
    disturb_ids(p, state, ids);
}

static void draw_batch(problem *p, uint64_t *state) {
    const int64_t batch = random_below(state, one_in(state, 2) ? 5 : 120);
    if (is_pooled(p) && one_in(state, 3)) {
        draw_bags(p, state, draw_blocks(p, state, batch));
    } else {
        p->stride_slack = one_in(state, 2) ? random_below(state, 10) : 0;
        draw_bags(p, state, batch * p->num_features);
    }
    if (one_in(state, 2)) {
        fill_sample_weights(p);
    }
}

problem draw_problem(uint64_t seed) {
    uint64_t state = seed;
    problem p = {.seed = seed, .value = random_value};
    p.output_dtype = (tbe_dtype)random_below(&state, 3);
    p.mode = (tbe_gradient_mode)random_below(&state, 2);
    p.on_bad_id = one_in(&state, 3);
    p.ids_32bit = one_in(&state, 2);
    p.offsets_32bit = one_in(&state, 2);
    p.starts_at_page = one_in(&state, 4);
    const bool pooled = !one_in(&state, 5);
    draw_tables(&p, &state, pooled);
    p.gradient_dtype = one_in(&state, 2) ? narrowest_gradient(&p) : TBE_FP32;
    draw_batch(&p, &state);
    return p;
}

problem draw_other_batch(problem p, uint64_t seed) {
    uint64_t state = p.seed = seed;
    p.ids_32bit = one_in(&state, 2);
    p.offsets_32bit = one_in(&state, 2);
    p.stride_slack = 0;
    p.sample_weights = NULL;
    p.bag_lengths = p.block_bag_starts = p.block_output_starts = (int_list){0};
    draw_batch(&p, &state);
    return p;
}

problem draw_max_problem(uint64_t seed) {
    uint64_t state = ~seed;
    problem p = draw_problem(seed);
    while (!is_pooled(&p)) {
        p = draw_problem(random_hash(~p.seed));
    }
    const int64_t surely = random_below(&state, p.num_features);
    for (int64_t f = 0; f < p.num_features; f++) {
        if (f == surely || one_in(&state, 2)) {
            p.features[f].pooling = TBE_POOL_MAX;
        }
    }
    p.value = one_in(&state, 2) ? tied_value : random_value;
    return p;
}

problem with_fixed_bags(problem p) {
    uint64_t state = random_hash(p.seed);
    const int64_t batch = num_bags(&p) / p.num_features;
    int64_t lengths[MAX_TABLES] = {0};
    int64_t total = 0;
    for (int64_t f = 0; f < p.num_features; f++) {
        const bool is_long = one_in(&state, 4 + batch);
        lengths[f] = is_long ? 250 + random_below(&state, 300)
                             : random_below(&state, one_in(&state, 2) ? 3 : 24);
        total += lengths[f];
    }
    lengths[0] += total == 0 && !p.block_bag_starts.at; /* or the batch has no size */
    disturb_ids(&p, &state, fill_fixed_bags(&p, batch, (int_list){lengths, p.num_features}));
    if (p.sample_weights) {
        fill_sample_weights(&p);
    }
    return p;
}

void spoil(int_list *list, uint64_t *state, int64_t times) {
    static const int64_t far[] = {-1,       400, 100000, INT32_MAX, INT32_MIN, INT64_C(1) << 32,
                                  INT64_MAX};
    int64_t *values = guarded_copy(list->at, list->count * 8);
    for (; times > 0 && list->count > 0; times--) {
        int64_t *value = &values[random_below(state, list->count)];
        *value = one_in(state, 2) ? far[random_below(state, COUNT(far))] : random_below(state, 900);
    }
    list->at = values;
}
