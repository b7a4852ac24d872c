/* A stable sort of one table's ids by row, which keeps each row's terms in input order. */
#ifndef TBE_CPU_BACKWARD_SORT_H
#define TBE_CPU_BACKWARD_SORT_H

#include "core/backend.h"

typedef struct tbe_entry {
    int64_t row;
    /* Which upstream row: the id's bag or, without pooling, its position. For an id in a max bag it
     * is ~bag, and the factor holds the bits of the id's position. */
    int32_t slot;
    union {
        float factor;
        int32_t batch; /* in a merged grouping: see workspace.h */
    };
} tbe_entry;

/* The most threads that can share a sort of this many entries. */
int64_t tbe_sort_parts(int64_t count);

/* The bytes of counters that sorting this many entries on several threads needs. */
int64_t tbe_sort_counter_bytes(int64_t count);
enum { TBE_SORT_COUNTER_BYTES_PER_ENTRY = 1 }; /* at most */

/* Sorts rows in [0, max_row], moving between `entries` and `spare`, and returns the one that holds
 * the result. `counters` is unused on one thread. */
tbe_entry *tbe_sort_entries(tbe_entry *entries, tbe_entry *spare, int64_t count, int64_t max_row,
                            const tbe_threads *threads, int32_t *counters);

/* In sorted entries, the index of the first in [begin, end) whose row is above `row`. */
int64_t tbe_first_entry_above(const tbe_entry *entries, int64_t begin, int64_t end, int64_t row);

#endif
