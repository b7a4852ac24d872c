#include "cpu/backward/workspace.h"

#include <string.h>

#include "cpu/kernels/prefetch.h"
#include "cpu/operations.h"

enum { ALIGNMENT = TBE_CACHE_LINE, NUM_ARRAYS = 8 };

/* They leave ample room for the other arrays below the largest size of a buffer. */
#define MOST_WINNERS (PTRDIFF_MAX / 4 / (int64_t)sizeof(int32_t))

/* Where each array lies in the workspace, in bytes from its first aligned address. */
typedef struct workspace_map {
    int64_t tables;
    int64_t features;
    int64_t entries;
    int64_t spare;
    int64_t sort_counters;
    int64_t bag_outputs;
    int64_t winners;
    int64_t mean_ids;
    int64_t end;
} workspace_map;

static int64_t take(int64_t *end, int64_t count, size_t element_bytes) {
    const int64_t start = *end;
    *end += tbe_ceil_div(count * (int64_t)element_bytes, ALIGNMENT) * ALIGNMENT;
    return start;
}

static workspace_map map_workspace(const tbe_layout *layout, int64_t num_ids, int64_t num_bags) {
    workspace_map map = {0};
    map.tables = take(&map.end, layout->num_tables, sizeof(tbe_table_entries));
    map.features = take(&map.end, layout->num_features, sizeof(tbe_feature_entries));
    map.entries = take(&map.end, num_ids, sizeof(tbe_entry));
    map.spare = take(&map.end, num_ids, sizeof(tbe_entry));
    map.sort_counters = take(&map.end, tbe_sort_counter_bytes(num_ids), 1);
    map.bag_outputs = take(&map.end, layout->is_pooled ? num_bags : 0, sizeof(int64_t));
    map.winners = take(&map.end, num_bags * layout->widest_max, sizeof(int32_t));
    map.mean_ids = take(&map.end, layout->has_mean ? num_bags : 0, sizeof(int32_t));
    return map;
}

tbe_status tbe_check_winners_fit(const tbe_layout *layout, int64_t num_bags) {
    if (num_bags * layout->widest_max > MOST_WINNERS) {
        return TBE_FAIL(TBE_TOO_LARGE,
                        "the workspace for %" PRId64 " bags with max pooling of width %" PRId64
                        " is too large",
                        num_bags, layout->widest_max);
    }
    return TBE_OK;
}

int64_t tbe_grouping_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags) {
    return map_workspace(layout, num_ids, num_bags).end + ALIGNMENT - 1;
}

/* Each has its own fixed part, and rounds its own arrays up. A sort's counters stop growing at some
 * size, so several sorts can need more than one of their total size. */
int64_t tbe_groupings_bytes(const tbe_layout *layout, int64_t count, int64_t num_ids,
                            int64_t num_bags) {
    const int64_t rounding = (int64_t)NUM_ARRAYS * ALIGNMENT;
    const int64_t each = tbe_grouping_bytes(layout, 0, 0) + rounding;
    return tbe_grouping_bytes(layout, num_ids, num_bags) +
           (count > 1 ? count * each + num_ids * TBE_SORT_COUNTER_BYTES_PER_ENTRY : 0);
}

tbe_status tbe_cpu_workspace_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                                   int64_t *bytes) {
    TBE_TRY(tbe_check_winners_fit(layout, num_bags));
    *bytes = tbe_grouping_bytes(layout, num_ids, num_bags);
    return TBE_OK;
}

static char *aligned(void *workspace) {
    return (char *)workspace + -(uintptr_t)workspace % ALIGNMENT;
}

/* Counts each table's entries, and gives each feature a place among them, in input order.
 * A table with no gradient gets none. */
static void place_features(tbe_grouping *grouping) {
    const tbe_layout *layout = grouping->call->layout;
    const tbe_lookup *lookup = grouping->lookup;
    for (int64_t t = 0; t < layout->num_tables; t++) {
        grouping->tables[t] = (tbe_table_entries){.first_feature = -1};
    }
    int64_t end = tbe_feature_first_position(lookup, 0);
    for (int64_t f = 0; f < layout->num_features; f++) {
        tbe_table_entries *table = &grouping->tables[layout->features[f].table];
        const int64_t begin = end;
        end = tbe_feature_first_position(lookup, f + 1);
        grouping->features[f].start = (int32_t)table->count;
        if (layout->tables[layout->features[f].table].trained_rows > 0) {
            table->count += end - begin;
        }
    }
    for (int64_t f = layout->num_features - 1; f >= 0; f--) {
        tbe_table_entries *table = &grouping->tables[layout->features[f].table];
        grouping->features[f].next = table->first_feature;
        table->first_feature = (int32_t)f;
    }
}

static void mark_tables_with_winners(tbe_grouping *grouping) {
    const tbe_layout *layout = grouping->call->layout;
    for (int64_t f = 0; f < layout->num_features && grouping->winners; f++) {
        const tbe_feature_desc *feature = &layout->features[f];
        grouping->tables[feature->table].has_winners |= feature->pooling == TBE_POOL_MAX;
    }
}

static void place_tables(tbe_grouping *grouping, char *base, const workspace_map *map) {
    grouping->sort_counters = (void *)(base + map->sort_counters);
    tbe_entry *entries = (void *)(base + map->entries);
    tbe_entry *spare = (void *)(base + map->spare);
    for (int64_t t = 0, start = 0; t < grouping->call->layout->num_tables; t++) {
        grouping->tables[t].entries = entries + start;
        grouping->tables[t].spare = spare + start;
        start += grouping->tables[t].count;
    }
}

void tbe_lay_out_workspace(tbe_grouping *grouping, const tbe_call *call, const tbe_lookup *lookup,
                           const tbe_matrix *upstream, void *workspace) {
    const tbe_layout *layout = call->layout;
    const workspace_map map = map_workspace(layout, lookup->num_ids, lookup->num_bags);
    char *base = aligned(workspace);
    *grouping = (tbe_grouping){
        .call = call,
        .lookup = lookup,
        .upstream = upstream,
        .tables = (void *)(base + map.tables),
        .features = (void *)(base + map.features),
        .bag_outputs = layout->is_pooled ? (void *)(base + map.bag_outputs) : NULL,
        .mean_ids = layout->has_mean ? (void *)(base + map.mean_ids) : NULL,
        .winners = upstream && layout->widest_max > 0 ? (void *)(base + map.winners) : NULL,
    };
    memset(base + map.mean_ids, 0, (size_t)(map.end - map.mean_ids));
    place_features(grouping);
    mark_tables_with_winners(grouping);
    place_tables(grouping, base, &map);
}

int64_t tbe_lay_out_merging(tbe_grouping *merged, const tbe_grouping *batches, int64_t count,
                            void *workspace) {
    const tbe_layout *layout = batches->call->layout;
    char *base = aligned(workspace);
    *merged = (tbe_grouping){.call = batches->call,
                             .tables = (void *)(base + map_workspace(layout, 0, 0).tables),
                             .batches = batches,
                             .num_batches = (int32_t)count};
    int64_t total = 0;
    for (int64_t t = 0; t < layout->num_tables; t++) {
        merged->tables[t] =
            (tbe_table_entries){.first_feature = -1, .has_winners = batches->tables[t].has_winners};
        for (const tbe_grouping *batch = batches; batch < batches + count; batch++) {
            merged->tables[t].count += batch->tables[t].count;
        }
        total += merged->tables[t].count;
    }
    const workspace_map map = map_workspace(layout, total, 0);
    place_tables(merged, base, &map);
    return total;
}
