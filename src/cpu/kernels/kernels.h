/* The contract between the CPU back end and its kernels, one set per instruction set.
 *
 * Kernels do all the arithmetic, and know nothing of threads. Only locate_rows, drop_padding and
 * those with a tbe_bag_job see ids; the others get addresses. They take any alignment, touch no
 * byte outside a row, run in the default floating-point mode, and give the same bits as the
 * portable set.
 *
 * Only the rows that sum_rows, sum_bags, max_bags and dot_rows read may be quantised.
 *
 * As in the API, `weights` are the tables' values. A `factor` is what a sum multiplies a row by:
 * a per-sample weight, its share of a mean, or 1. */
#ifndef TBE_CPU_KERNELS_KERNELS_H
#define TBE_CPU_KERNELS_KERNELS_H

#include <string.h>

#include "core/indexing.h"
#include "core/update_rule.h"
#include "cpu/kernels/bag_starts.h"
#include "cpu/kernels/prefetch.h"
#include "cpu/kernels/specialise.h"

/* To prefetch without a bounds check, a kernel may read this many entries past the last of the
 * arrays marked "padded". Those hold addresses that it must only prefetch. */
enum { TBE_LOOKAHEAD = TBE_MAX_ROWS_AHEAD, TBE_SUMS_AHEAD = 8 };

/* Where the row of an id would be. Unsigned, as a bad id's product may wrap. */
TBE_INLINE const char *tbe_unchecked_row(const char *first_row, const tbe_table_desc *table,
                                         int64_t id) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (const char *)((uintptr_t)first_row + (uintptr_t)id * (uintptr_t)table->row_bytes);
}

TBE_INLINE void tbe_copy_sample_weights(const tbe_lookup *lookup, int64_t begin, int64_t count,
                                        float *factors) {
    if (lookup->sample_weights) {
        memcpy(factors, lookup->sample_weights + begin, (size_t)count * sizeof *factors);
    } else {
        for (int64_t i = 0; i < count; i++) {
            factors[i] = 1.0F;
        }
    }
}

/* The first position in [begin, end) whose id is used, or `end`. */
TBE_INLINE int64_t tbe_first_used(const tbe_table_desc *table, tbe_indices ids, int64_t begin,
                                  int64_t end) {
    while (begin < end && !tbe_is_used(table, tbe_index_at(ids, begin))) {
        begin++;
    }
    return begin;
}

/* Writes a row's address and a factor for each position in [begin, end). They are of use only if
 * every id is used, which is the result. */
typedef struct tbe_locate_job {
    const tbe_lookup *lookup;
    const tbe_table_desc *table;
    const char *weights;
    int64_t begin;
    int64_t end;
    const char **rows;
    float *factors;
} tbe_locate_job;

typedef struct tbe_sum_format {
    tbe_dtype source;
    tbe_dtype target;
    /* +0 for a sum. From -0, a single term comes out as the plain product, zero's sign included. */
    float start;
    bool accumulate;
    bool has_winners;  /* it is for sum_won_rows */
    bool bypass_cache; /* a hint, never with accumulate: write lines without reading them first */
} tbe_sum_format;

/* A target of this size would not stay in a core's own cache until it is read. */
enum { TBE_BYPASS_BYTES = 2 * 1024 * 1024 };

typedef struct tbe_sum {
    char *target;
    int32_t end_term; /* its terms begin where the previous sum's end */
    float divisor;
} tbe_sum;

/* For each sum and column: acc = start; acc = fmaf(factor, row[column], acc) down its terms;
 * acc /= divisor; acc += target[column] when accumulating; then one rounding into the target.
 *
 * sum_won_rows does the same with a divisor of 1, and also takes terms that have winners. The
 * factor of such a term holds the bits of its position. It adds row[column] where winners[column]
 * is that position, and +0 elsewhere. */
typedef struct tbe_sum_job {
    const char *const *rows;       /* by term; padded */
    const float *factors;          /* by term */
    const int32_t *const *winners; /* by term, each of them or NULL; for sum_won_rows alone */
    const tbe_sum *sums;           /* padded, by TBE_SUMS_AHEAD */
    int32_t num_sums;
    int32_t first_term;
    int64_t width;
    int64_t scaling_byte; /* how far a quantised row's scale and bias lie from its address */
    int64_t distance;     /* prefetch this many terms ahead */
    tbe_sum_format format;
} tbe_sum_job;

/* sum_bags pools bags straight from their ids, as sum_rows would, and returns the first that it has
 * not stored: it stops at a bag of more than TBE_CHUNK_TERMS ids, or with an id that is bad or is
 * padding. The table's values fill whole bytes.
 *
 * max_bags takes bags of any length and rows of any width, and passes over the ids that are not
 * used. Each column gets the value that tbe_takes_maximum leaves in it, or +0 if there is none. It
 * returns the number of bad ids.
 *
 * find_winners stores that value's position instead, as an int32_t, or anything if there is none.
 */
typedef struct tbe_bag_job {
    const tbe_table_desc *table;
    const char *first_row;
    tbe_indices ids;
    tbe_bag_starts starts;
    const float *factors; /* by position; NULL where all are 1 */
    int64_t first_bag;
    int64_t end_bag;
    int64_t known_ids; /* the positions below this may be read to prefetch */
    int64_t distance;  /* prefetch this many ids ahead; the first so many are the caller's part */
    char *first_target;
    int64_t target_step; /* in bytes */
    tbe_pooling pooling;
    tbe_sum_format format; /* the table's type takes the place of its source */
} tbe_bag_job;

/* Small enough to leave most of the first-level cache to the rows. The room at the end is for a
 * kernel that stores whole vectors. */
enum { TBE_WINDOW_IDS = 2048, TBE_WINDOW_BAGS = 1024, TBE_WINDOW_ROOM = TBE_WINDOW_IDS + 16 };

/* Some bags without their padding, and after their ids some more. An id that int32 cannot hold has
 * become a negative one. */
typedef struct tbe_window {
    int32_t ids[TBE_WINDOW_ROOM];
    float factors[TBE_WINDOW_ROOM]; /* only where the batch has per-sample weights */
    int32_t offsets[TBE_WINDOW_BAGS + 1];
    int32_t num_ids;
    int32_t num_bags;
} tbe_window;

/* Fills a window from the ids in [begin, end), which start with those of these bags. It takes the
 * bags up to the first of more than TBE_CHUNK_TERMS ids, whose chunks depend on its padding. */
typedef struct tbe_window_job {
    const tbe_lookup *lookup;
    const tbe_bag_starts *starts;
    int64_t padding_id;
    int64_t first_bag;
    int64_t num_bags;
    int64_t begin;
    int64_t end;
} tbe_window_job;

typedef struct tbe_scattered_row {
    const char *values;
    int32_t end_term; /* its terms begin where the previous row's end */
} tbe_scattered_row;

/* For each row in turn, each of its terms in turn, and each column:
 * sum[column] = fmaf(factor, values[column], sum[column]). */
typedef struct tbe_scatter_job {
    const tbe_scattered_row *rows;
    const float *factors; /* by term */
    float *const *sums;   /* by term */
    int32_t num_rows;
    int64_t width;
    tbe_dtype row_dtype;
} tbe_scatter_job;

/* results[i] = rows[i] . upstream[i]. Lane j takes columns j, j + TBE_DOT_LANES, ... by fmaf from
 * +0. Then the upper half of the lanes is added to the lower half until one lane is left. */
typedef struct tbe_dot_job {
    const char *const *rows; /* padded */
    const char *const *upstream;
    float *results;
    int32_t count;
    int64_t width;
    tbe_dtype row_dtype;
    tbe_dtype upstream_dtype;
} tbe_dot_job;

/* Applies the rule to `count` rows of one table. The arrays start at the same row of it. */
typedef struct tbe_update_job {
    tbe_rule rule;
    char *weights;
    float *momentum;       /* NULL where the algorithm has none */
    float *squares;        /* likewise */
    int64_t first_element; /* of that row, among all tables */
    const int64_t *rows;   /* counted from that row; NULL for 0, 1, 2 and so on */
    int64_t count;
    int64_t rows_known;           /* at least `count`; any more are the next job's, to prefetch */
    const char *const *gradients; /* one for each row, or NULL */
    const char *gradient;         /* in that case, all of them back to back */
    int64_t width;
    tbe_dtype dtype;
    tbe_dtype gradient_dtype;
} tbe_update_job;

/* results[i] = the sum of the squares of scale * rows[i], in the order of TBE_SQUARE_LANES.
 * The kernel returns the largest magnitude in the rows, or a NaN, times the scale. */
typedef struct tbe_square_job {
    const char *const *rows; /* of FP32 */
    float *results;
    int64_t count;
    int64_t width;
    float scale;
} tbe_square_job;

typedef struct tbe_kernels {
    bool (*locate_rows)(const tbe_locate_job *job);
    void (*sum_rows)(const tbe_sum_job *job);
    /* These two are a short cut, or NULL. */
    void (*drop_padding)(const tbe_window_job *job, tbe_window *window);
    int64_t (*sum_bags)(const tbe_bag_job *job);
    int64_t (*max_bags)(const tbe_bag_job *job);
    void (*find_winners)(const tbe_bag_job *job);
    void (*sum_won_rows)(const tbe_sum_job *job);
    void (*scatter_rows)(const tbe_scatter_job *job);
    void (*dot_rows)(const tbe_dot_job *job);
    void (*update_rows)(const tbe_update_job *job);
    float (*square_rows)(const tbe_square_job *job);
    float (*largest_magnitude)(const char *values, int64_t count, tbe_dtype dtype); /* or a NaN */
    /* These are the functions of core/transfer.h and core/quantise.h with the same names. */
    int64_t (*first_misfit)(tbe_row row, int64_t width, tbe_dtype target);
    void (*quantise_row)(tbe_row row, int64_t width, char *target, tbe_dtype dtype);
    bool uses_second_level; /* of the cache, for the rows of a tbe_bag_job */
} tbe_kernels;

#endif
