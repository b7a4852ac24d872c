/* A model as cuEmbed takes it. cuEmbed knows a single table, so tables of one width are stacked,
 * their ids are shifted to match, and each stack is one call. Bags stay in the order of tables. */
#ifndef BENCH_PEER_STACKS_H
#define BENCH_PEER_STACKS_H

#include "../timing.h"
#include "half.h"

typedef struct stack {
    int64_t width;
    int64_t num_rows;
    int64_t num_bags;
    int64_t bag_length; /* 0 unless the fixed-hotness form can serve */
    int64_t num_ids;
    tbe_buffer rows; /* these two as in peer_call */
    tbe_buffer bags;
    tbe_buffer ids;
    tbe_buffer offsets;
    tbe_buffer sample_weights;
    tbe_buffer workspace;
} stack;

/* Where a table lies. */
typedef struct place {
    stack *stack;
    int64_t first_row;
    int64_t first_bag;
} place;

/* The forward and the backward each have their own, as cuEmbed's limits differ. */
typedef struct stacks {
    const feed *feed;
    bool for_backward;
    int64_t count; /* 0 if they were not opened, or could not be */
    stack *all;
    place *places; /* one for each table */
} stacks;

/* How cuEmbed finds a bag's ids. A stack that cannot take FIXED_HOTNESS falls back on CSR. */
typedef enum bag_form { CSR, FIXED_HOTNESS, BAG_FORMS } bag_form;

/* Returns NULL, or else why cuEmbed cannot serve. The forward's stacks copy the model's tables. */
const char *open_stacks(stacks *s, const feed *f, bool for_backward);
void close_stacks(stacks *s);

bool has_fixed_hotness(const stacks *s);

/* Takes over the feed's latest batch, whose sample weights must each be 1 or 2. */
void load_batch(const stacks *s);

/* Only queues the work. */
void run_stacks(const stacks *s, operation pass, bag_form form);

/* A table's part of its stack's buffers. */
tbe_buffer rows_of_table(const stacks *s, int64_t table);
tbe_buffer bags_of_table(const stacks *s, int64_t table);

#endif
