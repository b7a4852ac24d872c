#include "exact_inputs.h"

#include <stdlib.h>

#include "../sampling.h"

enum { LARGEST_EXACT_SUM = 2048, NO_GROUP = -1 };

void refill_with_whole_weights(feed *f) {
    refill(f);
    if (f->drawn_weights) {
        for (int64_t i = 0; i < f->batch.num_ids; i++) {
            f->drawn_weights[i] = f->drawn_weights[i] < 0.5F ? 1 : LARGEST_SAMPLE_WEIGHT;
        }
        require(tbe_buffer_write(f->model->layout, f->sample_weights, 0, f->drawn_weights,
                                 f->sample_weights.bytes, NULL));
    }
}

/* Adds a bag's weights to its rows' totals, and stops at one that grows too large. */
static bool add_bag(const feed *f, const int64_t *start, int64_t *totals) {
    for (int64_t i = start[0]; i < start[1]; i++) {
        int64_t *total = &totals[f->drawn_ids[i]];
        *total += f->drawn_weights ? (int64_t)f->drawn_weights[i] : 1;
        if (*total > LARGEST_EXACT_SUM) {
            return false;
        }
    }
    return true;
}

/* Cuts a table's bags into groups, within which no row's weights add up to too much. Returns their
 * number, which is 1 unless a row is hot. A bag that is empty, or too much alone, gets NO_GROUP. */
static int64_t group_bags(const feed *f, int64_t table, int64_t *group_of) {
    const int64_t *starts = f->drawn_offsets + table * f->batch_size;
    int64_t *totals = allocate((size_t)table_rows(f->model->shape, table), sizeof *totals);
    int64_t group = 0;
    int64_t first_sample = 0;
    for (int64_t sample = 0; sample < f->batch_size; sample++) {
        bool fits = add_bag(f, starts + sample, totals);
        if (!fits) {
            for (int64_t i = starts[first_sample]; i < starts[sample + 1]; i++) {
                totals[f->drawn_ids[i]] = 0;
            }
            group++;
            first_sample = sample;
            fits = add_bag(f, starts + sample, totals);
        }
        group_of[sample] = fits && starts[sample + 1] > starts[sample] ? group : NO_GROUP;
    }
    free(totals);
    return group + 1;
}

/* The groups take the columns in turn, and a bag is zero outside its own group's columns. So each
 * element of the gradient gets terms from a single group. */
static bool draw_for_table(feed *f, const stacks *s, int64_t table, half_bits *ours) {
    const tbe_layout *layout = f->model->layout;
    const int64_t width = in_turn(&f->model->shape->dims, table);
    const int64_t our_width = tbe_output_width(layout);
    int64_t first_column = 0;
    require(tbe_locate_feature(layout, table, &first_column));
    const tbe_buffer target = bags_of_table(s, table);
    half_bits *theirs = allocate(target.bytes, 1);
    int64_t *group_of = allocate((size_t)f->batch_size, sizeof *group_of);
    const int64_t groups = group_bags(f, table, group_of);
    bool has_terms = false;
    for (int64_t sample = 0; sample < f->batch_size; sample++) {
        for (int64_t c = group_of[sample]; c != NO_GROUP && c < width; c += groups) {
            const half_bits value = draw_unit(&f->state) < 0.5 ? HALF_ONE : HALF_MINUS_ONE;
            theirs[sample * width + c] = ours[sample * our_width + first_column + c] = value;
            has_terms = true;
        }
    }
    require(tbe_buffer_write(layout, target, 0, theirs, target.bytes, NULL));
    free(group_of);
    free(theirs);
    return has_terms;
}

bool send_exact_upstream(feed *f, const stacks *s) {
    half_bits *ours = allocate(f->upstream.bytes, 1);
    bool has_terms = false;
    for (int64_t t = 0; t < f->model->shape->tables; t++) {
        has_terms |= draw_for_table(f, s, t, ours);
    }
    require(tbe_buffer_write(f->model->layout, f->upstream, 0, ours, f->upstream.bytes, NULL));
    free(ours);
    return has_terms;
}
