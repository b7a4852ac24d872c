/* What backward keeps in the caller's workspace: the batch's ids, grouped by table and row. */
#ifndef TBE_CPU_BACKWARD_WORKSPACE_H
#define TBE_CPU_BACKWARD_WORKSPACE_H

#include <stdatomic.h>

#include "core/layout.h"
#include "cpu/backward/sort.h"

typedef enum tbe_table_route {
    TBE_SORT_ALONE, /* one thread sorts the table's entries */
    TBE_SORT_TOGETHER,
    TBE_SUM_FIRST /* its ids get no entries: see small_tables.h */
} tbe_table_route;

typedef struct tbe_table_entries {
    tbe_entry *entries;
    tbe_entry *spare;
    int64_t count;           /* once sorted, of used ids or of chunks */
    const float *chunk_sums; /* if set, an entry's slot is a row of these: see small_tables.h */
    int32_t first_feature;   /* that reads the table, or -1 */
    uint16_t route;          /* a tbe_table_route */
    bool has_winners;        /* a max feature reads it, and its gradient is wanted */
} tbe_table_entries;

typedef struct tbe_feature_entries {
    int32_t start; /* in its table's entries */
    int32_t next;  /* feature that reads the same table, or -1 */
} tbe_feature_entries;

typedef struct tbe_grouping {
    const tbe_call *call;
    const tbe_lookup *lookup;
    const tbe_matrix *upstream; /* NULL: every sum is empty */
    tbe_table_entries *tables;
    tbe_feature_entries *features;
    int64_t *bag_outputs;      /* each bag's first element in the output */
    _Atomic int32_t *mean_ids; /* the ids that each mean bag uses, and 0 for a sum; or NULL */
    int32_t *winners;          /* for each max bag and column, the position that won; or NULL */
    int32_t *sort_counters;
    _Atomic int32_t bad_ids;

    /* Set where it merges the groupings of several batches, and so has no lookup or upstream. An
     * entry then stands for a row's entries in one of those, which begin at its slot. */
    int32_t num_batches;
    const struct tbe_grouping *batches;
} tbe_grouping;

/* Fails where max bags have more winners than a buffer can hold. The sizes below then overflow. */
tbe_status tbe_check_winners_fit(const tbe_layout *layout, int64_t num_bags);

/* For one grouping, in memory at any alignment. */
int64_t tbe_grouping_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags);

/* Enough for `count` of those, however they share these totals. */
int64_t tbe_groupings_bytes(const tbe_layout *layout, int64_t count, int64_t num_ids,
                            int64_t num_bags);

/* Points the grouping's arrays into the workspace, and gives each table its stretch of entries.
 * The offsets must be valid. */
void tbe_lay_out_workspace(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup,
                           const tbe_matrix *upstream, void *workspace);

/* Likewise for a merged grouping, with room for all the batches' entries. Returns their number. */
int64_t tbe_lay_out_merging(tbe_grouping *merged, const tbe_grouping *batches, int64_t count,
                            void *workspace);

/* In sorted entries. Most rows have few of them; a hot row's end is searched for. */
static inline int64_t tbe_end_of_row(const tbe_table_entries *table, int64_t entry) {
    const int64_t row = table->entries[entry].row;
    const int64_t scanned = tbe_min(entry + TBE_CHUNK_TERMS, table->count);
    for (int64_t i = entry + 1; i < scanned; i++) {
        if (table->entries[i].row != row) {
            return i;
        }
    }
    return tbe_first_entry_above(table->entries, scanned, table->count, row);
}

static inline int32_t tbe_slot_of(tbe_pooling pooling, int64_t bag, int64_t position) {
    return (int32_t)(pooling == TBE_POOL_NONE ? position : bag);
}

static inline int32_t *tbe_bag_winners(const tbe_grouping *grouping, int64_t bag) {
    return grouping->winners + bag * grouping->call->layout->widest_max;
}

static inline const char *tbe_slot_row(const tbe_grouping *grouping, int32_t slot) {
    const tbe_matrix *upstream = grouping->upstream;
    const int64_t element =
        grouping->bag_outputs ? grouping->bag_outputs[slot] : tbe_id_output(grouping->lookup, slot);
    return (const char *)upstream->data + element * tbe_dtype_bytes(upstream->dtype);
}

/* `value` divided as the slot's forward was. */
static inline float tbe_slot_share(const tbe_grouping *grouping, int32_t slot, float value) {
    if (!grouping->mean_ids) {
        return value;
    }
    const int32_t used = atomic_load_explicit(&grouping->mean_ids[slot], memory_order_relaxed);
    return value / tbe_bag_divisor(TBE_POOL_MEAN, used);
}

#endif
