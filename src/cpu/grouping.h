/* Backward's first step: checks the batch and groups its ids by table and row, in the workspace. */
#ifndef TBE_CPU_GROUPING_H
#define TBE_CPU_GROUPING_H

#include <stdatomic.h>

#include "core/layout.h"
#include "cpu/sort.h"

typedef struct tbe_table_entries {
    tbe_entry *entries;
    tbe_entry *spare;
    int64_t count;           /* once sorted, of used ids alone */
    const float *chunk_sums; /* if set, an entry's slot is a row of these: see small_tables.h */
    bool is_sorted;
} tbe_table_entries;

typedef struct tbe_grouping {
    const tbe_call *call;
    const tbe_lookup *lookup;
    tbe_table_entries *tables;
    int64_t *feature_starts;   /* each feature's first index in its table's entries */
    int64_t *bag_outputs;      /* each bag's first element in the output */
    _Atomic int32_t *mean_ids; /* the ids that each mean bag uses, and 0 for a sum; or NULL */
    int32_t *sort_counters;
    _Atomic int64_t bad_ids;
} tbe_grouping;

/* Lists every id as an entry of its table. Writes to the workspace alone. */
tbe_report tbe_list_entries(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup);

/* Given an `upstream`, small tables sum their chunks first. */
void tbe_sort_tables(tbe_grouping *grouping, const tbe_matrix *upstream);

static inline int32_t tbe_slot_of(tbe_pooling pooling, int64_t bag, int64_t position) {
    return (int32_t)(pooling == TBE_POOL_NONE ? position : bag);
}

static inline const char *tbe_slot_row(const tbe_grouping *grouping, const tbe_matrix *upstream,
                                       int32_t slot) {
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
