#include "support/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 256, LANES = 32 };

/* One element, computed both ways. */
typedef struct expected {
    double exact;
    double magnitude; /* the sum of its terms' absolute values */
    double roundings; /* the most FP32 roundings that a term goes through */
    double underflow; /* what roundings in the subnormal range can lose, in half-steps of it */
    float ordered;
} expected;

/* What the reference knows of each id. */
typedef struct use {
    int64_t position;
    int64_t table; /* -1 where the id is ignored */
    int64_t row;
    const char *bytes; /* the row's */
    int64_t output;    /* first element */
    double divisor;
    const int64_t *winners; /* in a max bag: each column's winning position, or -1 */
} use;

static void expect_element(const char *what, const void *data, tbe_dtype dtype, int64_t index,
                           expected e) {
    const double actual = get_element(data, dtype, index);
    const double bits = round_to(dtype, e.ordered);
    EXPECT_THAT(same_number(actual, bits), "%s[%" PRId64 "] is %a; the documented order gives %a",
                what, index, actual, bits);
    if (!isfinite(e.exact)) {
        EXPECT_THAT(same_number(actual, e.exact), "%s[%" PRId64 "] is %g, not %g", what, index,
                    actual, e.exact);
        return;
    }
    /* k roundings, each within u = 2^-24, compound to at most ku / (1 - ku). Rounding is monotonic,
     * so the stored value lies between the two ends of that interval, each rounded. */
    const double relative = e.roundings * 0x1p-24 / (1 - e.roundings * 0x1p-24);
    const double slack = relative * e.magnitude + e.underflow * 0x1p-150;
    EXPECT_THAT(actual >= round_to(dtype, e.exact - slack) &&
                    actual <= round_to(dtype, e.exact + slack),
                "%s[%" PRId64 "] is %.9g, and FP64 gives %.17g within %g", what, index, actual,
                e.exact, slack);
}

/* The terms of one sum, as they are added. */
typedef struct terms {
    expected total;
    int64_t count;
    float *chunks; /* room for one per CHUNK terms */
} terms;

static void begin_sum(terms *t) {
    t->total = (expected){0};
    t->count = 0;
    t->chunks[0] = 0;
}

/* A term that is not used still holds its place. */
static void add_term(terms *t, bool is_used, double exact_weight, float weight, double value) {
    float *chunk = &t->chunks[t->count / CHUNK];
    if (t->count++ % CHUNK == 0) {
        *chunk = 0;
    }
    if (is_used) {
        *chunk = fmaf(weight, (float)value, *chunk);
        t->total.exact += exact_weight * value;
        t->total.magnitude += fabs(exact_weight * value);
        t->total.underflow += 2;
    }
}

static expected end_sum(terms *t) {
    t->total.roundings = fmin((double)t->count, CHUNK);
    for (int64_t count = (t->count + CHUNK - 1) / CHUNK; count > 1;
         count = (count + CHUNK - 1) / CHUNK) {
        t->total.roundings += fmin((double)count, CHUNK);
        for (int64_t first = 0; first < count; first += CHUNK) {
            float sum = 0;
            for (int64_t i = first; i < count && i < first + CHUNK; i++) {
                sum += t->chunks[i];
            }
            t->chunks[first / CHUNK] = sum;
        }
    }
    t->total.ordered = t->chunks[0];
    return t->total;
}

static expected divided(expected e, double divisor) {
    return (expected){e.exact / divisor, e.magnitude / divisor, e.roundings + 2, e.underflow + 1,
                      e.ordered / (float)divisor};
}

static float weight_at(const problem *p, int64_t position) {
    return p->sample_weights ? p->sample_weights[position] : 1.0F;
}

/* Zero for an ignored id. */
static double value_at(const problem *p, const use *u, int64_t column) {
    return u->table < 0
               ? 0
               : get_value(u->bytes, dtype_of(p, u->table), p->tables[u->table].width, column);
}

/* The first NaN or, where there is none, the first value that no other exceeds. */
static int64_t find_winner(const problem *p, const use *first, const use *end, int64_t column) {
    double largest = -INFINITY;
    for (const use *u = first; u < end; u++) {
        if (u->table >= 0 && isnan(value_at(p, u, column))) {
            return u->position;
        }
        largest = u->table >= 0 ? fmax(largest, value_at(p, u, column)) : largest;
    }
    for (const use *u = first; u < end; u++) {
        if (u->table >= 0 && value_at(p, u, column) == largest) {
            return u->position;
        }
    }
    return -1;
}

/* They lie as the output does. */
static void add_winners(const problem *p, use *uses) {
    int64_t *winners = guarded_sparse(output_elements(p) * 8);
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        const bag_place place = locate_bag(p, bag);
        use *first = uses + p->offsets.at[bag];
        const use *end = uses + p->offsets.at[bag + 1];
        if (place.pooling != TBE_POOL_MAX) {
            continue;
        }
        for (int64_t column = 0; column < p->tables[place.table].width; column++) {
            winners[place.output + column] = find_winner(p, first, end, column);
        }
        for (use *u = first; u < end; u++) {
            u->winners = winners + place.output;
        }
    }
}

/* Also checks the count of skipped ids. */
static use *list_uses(const fixture *f) {
    const problem *p = &f->problem;
    use *uses = guarded_alloc(p->ids.count * (int64_t)sizeof *uses);
    for (int64_t i = 0; i < p->ids.count; i++) {
        uses[i] = (use){.position = i, .table = -1, .output = i * output_stride(p), .divisor = 1};
    }
    int64_t bad = 0;
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        const bag_place place = locate_bag(p, bag);
        const tbe_table *table = &p->tables[place.table];
        const char *first_row = (const char *)f->weights.data + table_start_byte(p, place.table);
        const int64_t step = bytes_of_row(dtype_of(p, place.table), table->width);
        double used = 0;
        for (int64_t i = p->offsets.at[bag]; i < p->offsets.at[bag + 1]; i++) {
            const int64_t id = p->ids.at[i];
            if (table->flags & TBE_HAS_PADDING_ID && id == table->padding_id) {
                continue;
            }
            const bool is_row = id >= 0 && id < table->rows;
            uses[i].table = is_row ? place.table : -1;
            uses[i].row = id;
            uses[i].bytes = is_row ? first_row + id * step : NULL;
            used += is_row;
            bad += !is_row;
        }
        for (int64_t i = p->offsets.at[bag]; i < p->offsets.at[bag + 1] && is_pooled(p); i++) {
            uses[i].output = place.output;
            uses[i].divisor = place.pooling == TBE_POOL_MEAN ? fmax(used, 1) : 1;
        }
    }
    EXPECT_EQUAL(f->report.skipped_ids, bad);
    if (has_max(p)) {
        add_winners(p, uses);
    }
    return uses;
}

static terms make_terms(const problem *p) {
    return (terms){.chunks = guarded_alloc((p->ids.count / CHUNK + 1) * 4)};
}

/* Checks an output element, and blanks it in a copy that ends up holding the gaps alone. */
static void expect_output(const fixture *f, char *gaps, int64_t index, expected e) {
    const int64_t bytes = element_bytes(f->output.dtype);
    expect_element("output", f->output.data, f->output.dtype, index, e);
    memset(gaps + index * bytes, GUARDED_FILL, (size_t)bytes);
}

static void expect_pooled(const fixture *f, const use *uses, char *gaps) {
    const problem *p = &f->problem;
    terms t = make_terms(p);
    for (int64_t bag = 0; bag < num_bags(p); bag++) {
        const bag_place place = locate_bag(p, bag);
        const use *first = uses + p->offsets.at[bag];
        const use *end = uses + p->offsets.at[bag + 1];
        for (int64_t column = 0; column < p->tables[place.table].width; column++) {
            if (first < end && first->winners) {
                const int64_t winner = first->winners[column];
                const double value = winner < 0 ? 0 : value_at(p, uses + winner, column);
                expect_output(f, gaps, place.output + column,
                              (expected){.exact = value, .ordered = (float)value});
                continue;
            }
            begin_sum(&t);
            for (const use *u = first; u < end; u++) {
                const float weight = weight_at(p, u->position);
                add_term(&t, u->table >= 0, weight, weight, value_at(p, u, column));
            }
            expect_output(f, gaps, place.output + column,
                          divided(end_sum(&t), first < end ? first->divisor : 1));
        }
    }
}

static void expect_unpooled(const fixture *f, const use *uses, char *gaps) {
    const problem *p = &f->problem;
    for (const use *u = uses; u < uses + p->ids.count; u++) {
        for (int64_t column = 0; column < p->tables[p->features[0].table].width; column++) {
            const double product =
                u->table < 0 ? 0 : weight_at(p, u->position) * value_at(p, u, column);
            expect_output(f, gaps, u->output + column,
                          (expected){product, fabs(product), 1, 1, (float)product});
        }
    }
}

void expect_reference_forward(const fixture *f) {
    char *gaps = guarded_copy(f->output.data, (int64_t)f->output.bytes);
    (is_pooled(&f->problem) ? expect_pooled : expect_unpooled)(f, list_uses(f), gaps);
    for (size_t i = 0; i < f->output.bytes; i++) {
        EXPECT_THAT(gaps[i] == (char)GUARDED_FILL, "byte %zu between outputs was written", i);
    }
}

static double upstream_at(const fixture *f, const use *u, int64_t column) {
    return get_element(f->upstream.data, f->upstream.dtype, u->output + column);
}

static expected dot_product(const fixture *f, const use *u) {
    const int64_t width = f->problem.tables[u->table].width;
    expected e = {.roundings = ceil((double)width / LANES) + log2(LANES),
                  .underflow = (double)width};
    float lanes[LANES] = {0};
    for (int64_t column = 0; column < width; column++) {
        const double value = value_at(&f->problem, u, column);
        const double upstream = upstream_at(f, u, column);
        lanes[column % LANES] = fmaf((float)value, (float)upstream, lanes[column % LANES]);
        e.exact += value * upstream;
        e.magnitude += fabs(value * upstream);
    }
    for (int count = LANES; count > 1; count /= 2) {
        for (int lane = count / 2; lane < count; lane++) {
            lanes[lane - count / 2] += lanes[lane];
        }
    }
    e.ordered = lanes[0];
    return divided(e, u->divisor);
}

static int by_row_then_position(const void *left, const void *right) {
    const use *a = left;
    const use *b = right;
    if (a->table != b->table) {
        return a->table < b->table ? -1 : 1;
    }
    if (a->row != b->row) {
        return a->row < b->row ? -1 : 1;
    }
    return (a->position > b->position) - (a->position < b->position);
}

static expected row_gradient(const fixture *f, const use *first, const use *end, int64_t column,
                             terms *t) {
    begin_sum(t);
    for (const use *u = first; u < end; u++) {
        const float weight = u->winners ? 1.0F : weight_at(&f->problem, u->position);
        const bool has_lost = u->winners && u->winners[column] != u->position;
        add_term(t, true, weight / u->divisor, weight / (float)u->divisor,
                 has_lost ? 0 : upstream_at(f, u, column));
    }
    expected e = end_sum(t);
    e.roundings += 2; /* the divisor's and the division's */
    return e;
}

void expect_reference_backward(const fixture *f) {
    const problem *p = &f->problem;
    const tbe_gradients *gradients = &f->gradients;
    use *uses = list_uses(f);
    const use *stop = uses + p->ids.count;
    for (const use *u = uses; u < stop; u++) {
        expect_element("weight gradient", gradients->sample_weights, TBE_FP32, u->position,
                       u->table < 0 || u->winners ? (expected){0} : dot_product(f, u));
    }

    /* Touched rows are copied in once checked; the rest must be the old bytes, or zero. */
    const int64_t bytes = element_bytes(gradients->dtype);
    const bool accumulates = p->mode == TBE_ACCUMULATE;
    char *whole = accumulates ? guarded_copy(f->old_gradient, (int64_t)gradients->tables.bytes)
                              : guarded_sparse((int64_t)gradients->tables.bytes);
    terms t = make_terms(p);
    qsort(uses, (size_t)p->ids.count, sizeof *uses, by_row_then_position);
    for (const use *first = uses, *end = uses; first < stop; first = end) {
        while (end < stop && end->table == first->table && end->row == first->row) {
            end++;
        }
        const bool is_trained = first->table >= 0 && trained_rows(p, first->table) > 0;
        const int64_t width = is_trained ? p->tables[first->table].width : 0;
        for (int64_t column = 0; column < width; column++) {
            const int64_t index =
                table_start_element(p, first->table) + first->row * width + column;
            expected e = row_gradient(f, first, end, column, &t);
            if (accumulates) {
                const double old = get_element(f->old_gradient, gradients->dtype, index);
                e = (expected){e.exact + old, e.magnitude + fabs(old), e.roundings + 1, e.underflow,
                               e.ordered + (float)old};
            }
            expect_element("gradient", gradients->tables.data, gradients->dtype, index, e);
            memcpy(whole + index * bytes, (char *)gradients->tables.data + index * bytes,
                   (size_t)bytes);
        }
    }
    EXPECT_THAT(memcmp(whole, gradients->tables.data, gradients->tables.bytes) == 0,
                "a row that the batch does not touch is wrong");
}
