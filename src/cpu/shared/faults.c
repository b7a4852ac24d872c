#include "cpu/shared/faults.h"

#include <stdatomic.h>

#include "cpu/kernels/bag_starts.h"
#include "cpu/shared/tasks.h"

typedef struct offset_scan {
    tbe_indices offsets;
    atomic_bool descends;
} offset_scan;

/* Collects sign bits and never branches, so that it vectorises even with SSE2. The difference of
 * two values that are not negative cannot wrap. */
TBE_INLINE bool any_descends(tbe_indices offsets, int64_t begin, int64_t end) {
    uint64_t signs = 0;
    for (int64_t i = begin; i < end; i++) {
        const uint64_t next = (uint64_t)tbe_index_at(offsets, i + 1);
        signs |= next | (next - (uint64_t)tbe_index_at(offsets, i));
    }
    return signs >> 63;
}

static void scan_offsets(void *arg, int64_t begin, int64_t end) {
    offset_scan *scan = arg;
    const void *data = scan->offsets.data;
    if (scan->offsets.is_64bit ? any_descends((tbe_indices){data, true}, begin, end)
                               : any_descends((tbe_indices){data, false}, begin, end)) {
        scan->descends = true;
    }
}

tbe_report tbe_check_offsets(const tbe_threads *threads, const tbe_lookup *lookup) {
    if (lookup->bag_lengths) {
        return tbe_clean_report(0);
    }
    offset_scan scan = {lookup->offsets, false};
    tbe_run_range(threads, lookup->num_bags, sizeof(int64_t), scan_offsets, &scan);
    const int64_t first = tbe_bag_start(lookup, 0);
    const int64_t last = tbe_bag_start(lookup, lookup->num_bags);
    if (scan.descends || first < 0 || last > lookup->num_ids) {
        for (int64_t i = 0; i <= lookup->num_bags; i++) {
            if (tbe_is_bad_offset_at(lookup, i)) {
                return tbe_bad_offset_report(lookup, i);
            }
        }
    }
    return tbe_clean_report(0);
}

tbe_report tbe_judge_ids(const tbe_call *call, const tbe_lookup *lookup, int64_t bad_ids) {
    if (bad_ids == 0 || call->skip_bad_ids) {
        return tbe_clean_report(bad_ids);
    }
    for (int64_t k = 0; k < lookup->num_blocks; k++) {
        const tbe_block block = tbe_block_at(lookup, k);
        const tbe_bag_starts starts = tbe_starts_of_feature(lookup, block.feature);
        for (int64_t bag = block.first_bag; bag < block.end_bag; bag++) {
            const int64_t end = tbe_start_of(&starts, bag + 1);
            for (int64_t position = tbe_start_of(&starts, bag); position < end; position++) {
                const int64_t id = tbe_index_at(lookup->ids, position);
                if (tbe_classify_id(block.table, id) == TBE_ID_BAD) {
                    const int64_t sample = bag - tbe_feature_first_bag(lookup, block.feature);
                    return tbe_bad_id_report(lookup, &block, sample, position);
                }
            }
        }
    }
    /* The caller changed the ids during the call. The result is still not to be trusted. */
    return tbe_failure_report(TBE_BAD_ID);
}
