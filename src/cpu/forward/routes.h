/* The three routes that a forward's sums can take, all to the same bits. Two are short cuts, which
 * stop at anything unusual and leave it to the third. Maxima have no chunks, and always go
 * directly. */
#ifndef TBE_CPU_FORWARD_ROUTES_H
#define TBE_CPU_FORWARD_ROUTES_H

#include "cpu/shared/long_sum.h"
#include "cpu/shared/slices.h"
#include "cpu/shared/sum_list.h"

typedef struct tbe_forward_pass {
    const tbe_lookup *lookup;
    const char *weights;
    char *output;
    int64_t element_bytes; /* of the output */
    int64_t output_width;
    tbe_summation summation;
} tbe_forward_pass;

TBE_INLINE char *tbe_bag_target(const tbe_forward_pass *pass, const tbe_block *block, int64_t bag) {
    return pass->output + tbe_bag_output(block, bag) * pass->element_bytes;
}

/* Queues whole blocks of a few bags each, from `first` and before `end`. Returns how many. */
int64_t tbe_list_small_blocks(const tbe_forward_pass *pass, int64_t first, int64_t end,
                              tbe_sum_list *list);

/* Stores the slice's first bags, or all, without a list. Returns the bag after them. */
int64_t tbe_pool_directly(const tbe_forward_pass *pass, const tbe_slice *slice);

/* Stores all the slice's bags, and counts the bad ids. */
void tbe_pool_maxima(tbe_forward_pass *pass, const tbe_slice *slice);

/* Queues the slice's bags, or its ids where they are not pooled, and counts the bad ids. */
void tbe_list_slice(tbe_forward_pass *pass, const tbe_slice *slice, tbe_sum_list *list);

/* A tbe_gather_fn over a tbe_forward_pass, for long bags. */
tbe_tally tbe_gather_ids(const void *source, int64_t block_index, int64_t begin, int64_t end,
                         tbe_sum_list *list);

void tbe_zero_id_outputs(const tbe_forward_pass *pass, int64_t begin, int64_t end);

#endif
