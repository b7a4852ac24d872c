/* A task's queue of sums for the kernel: row addresses and factors, and where each sum goes.
 * Resolving addresses ahead lets the kernel prefetch across bags and across tables. */
#ifndef TBE_CPU_SHARED_SUM_LIST_H
#define TBE_CPU_SHARED_SUM_LIST_H

#include "cpu/kernels/kernels.h"

/* Small enough to stay in the first-level cache beside the rows, and on a thread's stack. */
enum { TBE_LIST_TERMS = 2 * TBE_CHUNK_TERMS, TBE_LIST_SUMS = 256, TBE_LIST_RUNS = 32 };

/* What the terms of consecutive sums have in common. */
typedef struct tbe_term_shape {
    int64_t width;
    int64_t scaling_byte; /* as in tbe_sum_job */
    tbe_dtype dtype;
} tbe_term_shape;

typedef struct tbe_sum_list {
    const tbe_kernels *kernels;
    tbe_sum_format format;
    int32_t num_terms;
    int32_t num_sums;
    int32_t num_runs;
    bool is_fetched; /* its rows were prefetched as they were listed */
    struct {
        tbe_term_shape shape;
        int32_t first_sum;
    } runs[TBE_LIST_RUNS]; /* consecutive sums of one shape */
    tbe_sum sums[TBE_LIST_SUMS + TBE_SUMS_AHEAD];
    /* A list with winners holds half as many terms, and so takes no more stack. */
    union {
        const char *rows[TBE_LIST_TERMS + TBE_LOOKAHEAD];
        struct {
            const char *fewer_rows[TBE_LIST_TERMS / 2 + TBE_LOOKAHEAD];
            const int32_t *winners[TBE_LIST_TERMS / 2];
        };
    };
    float factors[TBE_LIST_TERMS];
} tbe_sum_list;

void tbe_list_init(tbe_sum_list *list, const tbe_kernels *kernels, tbe_sum_format format);

void tbe_list_begin_run(tbe_sum_list *list, tbe_term_shape shape);

/* Sets the shape of the terms that follow. Their type takes the place of the format's. */
TBE_INLINE void tbe_list_set_shape(tbe_sum_list *list, tbe_term_shape shape) {
    const tbe_term_shape *last = &list->runs[list->num_runs - 1].shape;
    if (last->width != shape.width || last->dtype != shape.dtype ||
        last->scaling_byte != shape.scaling_byte) {
        tbe_list_begin_run(list, shape);
    }
}

TBE_INLINE tbe_term_shape tbe_whole_rows(int64_t width, tbe_dtype dtype) {
    return (tbe_term_shape){width, tbe_columns_bytes(width, dtype), dtype};
}

TBE_INLINE void tbe_list_set_width(tbe_sum_list *list, int64_t width) {
    tbe_list_set_shape(list, tbe_whole_rows(width, list->format.source));
}

TBE_INLINE void tbe_list_set_table(tbe_sum_list *list, const tbe_table_desc *table) {
    tbe_list_set_shape(list, tbe_whole_rows(table->width, table->dtype));
}

/* Computes and stores all queued sums. */
void tbe_list_flush(tbe_sum_list *list);

/* Sets the type of the terms that follow, and the value that their sums start from. */
TBE_INLINE void tbe_list_set_terms(tbe_sum_list *list, tbe_dtype source, float start) {
    if (list->format.source != source ||
        tbe_float_bits(list->format.start) != tbe_float_bits(start)) {
        tbe_list_flush(list);
        list->format.source = source;
        list->format.start = start;
        tbe_list_set_width(list, list->runs[0].shape.width);
    }
}

/* Says whether the terms that follow come with winners. */
TBE_INLINE void tbe_list_set_winners(tbe_sum_list *list, bool has_winners) {
    if (list->format.has_winners != has_winners) {
        tbe_list_flush(list);
        list->format.has_winners = has_winners;
    }
}

/* Makes room for a sum of at most TBE_CHUNK_TERMS terms, to be written from num_terms on. */
TBE_INLINE void tbe_list_reserve(tbe_sum_list *list, int64_t terms) {
    if (list->num_terms + terms > TBE_LIST_TERMS || list->num_sums == TBE_LIST_SUMS) {
        tbe_list_flush(list);
    }
}

/* Likewise in a list with winners. */
TBE_INLINE void tbe_list_reserve_with_winners(tbe_sum_list *list, int64_t terms) {
    tbe_list_reserve(list, terms + TBE_LIST_TERMS / 2);
}

/* Queues the sum of the terms just written. */
TBE_INLINE void tbe_list_commit(tbe_sum_list *list, int32_t terms, char *target, float divisor) {
    list->num_terms += terms;
    list->sums[list->num_sums++] = (tbe_sum){target, list->num_terms, divisor};
}

/* Queues a sum of one term. */
TBE_INLINE void tbe_list_add_row(tbe_sum_list *list, const void *row, float factor, char *target,
                                 float divisor) {
    tbe_list_reserve(list, 1);
    list->rows[list->num_terms] = row;
    list->factors[list->num_terms] = factor;
    tbe_list_commit(list, 1, target, divisor);
}

/* The format in which a sum of one row with factor 1 is that row, converted. */
static inline tbe_sum_format tbe_conversion(tbe_dtype source, tbe_dtype target) {
    return (tbe_sum_format){.source = source, .target = target, .start = -0.0F};
}

#endif
