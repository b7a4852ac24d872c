/* A test's description of tables and a batch, and the shapes that follow from it. The shapes are
 * worked out here from the documented rules, never asked of the library. */
#ifndef TESTS_SUPPORT_PROBLEM_H
#define TESTS_SUPPORT_PROBLEM_H

#include "support/numbers.h"

enum { MAX_TABLES = 129 };

typedef struct int_list {
    const int64_t *at;
    int64_t count;
} int_list;

#define LIST(...) ((int_list){(const int64_t[]){__VA_ARGS__}, COUNT(((int64_t[]){__VA_ARGS__}))})

typedef struct problem problem;

/* Gives an element of a table, or (with table -1) of the flat upstream gradient. */
typedef double (*value_fn)(const problem *p, int64_t table, int64_t index);

struct problem {
    tbe_dtype dtype;        /* of the tables that have none of their own */
    tbe_dtype output_dtype; /* and the upstream gradient's */
    tbe_dtype gradient_dtype;
    int64_t num_tables;
    int64_t num_features;
    tbe_table tables[MAX_TABLES];
    tbe_feature features[MAX_TABLES];

    int_list ids;
    int_list offsets;
    int_list bag_lengths; /* if set, the library gets these, and only the reference the offsets */
    const float *sample_weights;
    int_list block_bag_starts;
    int_list block_output_starts;
    bool ids_32bit;
    bool offsets_32bit;

    int64_t stride_slack; /* elements between the output's rows */
    bool starts_at_page;  /* buffers start `misalignment` elements into a page, not end at one */
    int64_t misalignment;
    tbe_gradient_mode mode;
    tbe_bad_id_policy on_bad_id;

    value_fn value;
    uint64_t seed;      /* for random_value */
    int exponent_shift; /* likewise: scales all values by this power of two */
};

/* Row r holds r + 1, and the upstream gradient is all ones. */
double counting_value(const problem *p, int64_t table, int64_t index);

/* Both signs and several magnitudes, so that a change of order changes bits. */
double random_value(const problem *p, int64_t table, int64_t index);

/* A few values, both zeros among them, so that most maxima are tied. */
double tied_value(const problem *p, int64_t table, int64_t index);

/* Those, and now and then an infinity or a NaN. */
double extreme_value(const problem *p, int64_t table, int64_t index);

/* Adds a table, and a feature that reads it. */
void add_table(problem *p, int64_t rows, int64_t width, tbe_pooling pooling);
void add_feature(problem *p, int64_t table, tbe_pooling pooling);
void set_padding(problem *p, int64_t table, int64_t id);
void set_dtype(problem *p, int64_t table, tbe_dtype dtype);

/* The contract's usual start: one table of 4 rows and width 4, with counting values. */
problem small_problem(tbe_dtype dtype, tbe_pooling pooling);

/* `batch` bags per feature of `length` random valid ids, and random values. */
void fill_batch(problem *p, int64_t batch, int64_t length);

/* Likewise with fixed-length bags, and a length for each feature. A problem that has blocks takes
 * its bags from those. */
int64_t *fill_fixed_bags(problem *p, int64_t batch, int_list lengths);

/* Gives each bag of the offsets random valid ids. */
int64_t *fill_ids(problem *p, int64_t num_ids);
void fill_sample_weights(problem *p);

/* Writes a table's values. A quantised row takes only its range from them, and has random codes. */
void fill_table(const problem *p, int64_t table, void *first_row);
void fill_weights(const problem *p, void *weights);

tbe_layout_spec spec_of(const problem *p, tbe_device device);

bool is_pooled(const problem *p);
bool has_max(const problem *p);
int64_t num_bags(const problem *p);
tbe_dtype dtype_of(const problem *p, int64_t table);
int64_t trained_rows(const problem *p, int64_t table); /* none, if it is quantised */
int64_t table_bytes(const problem *p, int64_t table);
int64_t table_start_byte(const problem *p, int64_t table);
int64_t table_start_element(const problem *p, int64_t table); /* in the gradient */
int64_t weights_bytes(const problem *p);

/* The type that all float tables have, or else FP32. */
tbe_dtype narrowest_gradient(const problem *p);

int64_t output_stride(const problem *p); /* 0 for a variable batch */
int64_t output_elements(const problem *p);

typedef struct bag_place {
    int64_t table;
    tbe_pooling pooling;
    int64_t output; /* first element, if pooled */
} bag_place;

bag_place locate_bag(const problem *p, int64_t bag);

#endif
