#include "api/bag_lengths.h"

#include "api/arguments.h"
#include "api/buffers.h"

static tbe_status count_bags(int64_t num_features, int64_t ids_per_sample, tbe_lookup *lookup) {
    if (ids_per_sample == 0) {
        return TBE_INVALID("batch.bag_lengths are all 0, which leaves the number of samples open; "
                           "use offsets");
    }
    if (lookup->num_ids % ids_per_sample != 0) {
        return TBE_INVALID("batch.num_ids is %" PRId64 ", and must be a multiple of %" PRId64
                           ", the sum of batch.bag_lengths",
                           lookup->num_ids, ids_per_sample);
    }
    lookup->num_bags = lookup->num_ids / ids_per_sample * num_features;
    return tbe_check_count(lookup->num_bags, 0, TBE_MAX_BAGS, "the batch's number of bags");
}

static tbe_status refuse_first_bad_length(const int64_t *lengths) {
    int64_t f = 0;
    while (lengths[f] >= 0 && lengths[f] <= TBE_MAX_IDS) {
        f++;
    }
    return TBE_FAIL(lengths[f] < 0 ? TBE_INVALID_ARGUMENT : TBE_TOO_LARGE,
                    "batch.bag_lengths[%" PRId64 "] is %" PRId64 ", outside [0, %d]", f, lengths[f],
                    TBE_MAX_IDS);
}

tbe_status tbe_read_bag_lengths(const tbe_call *call, const tbe_batch *batch, bool is_variable,
                                tbe_lookup *lookup) {
    const int64_t num_features = call->layout->num_features;
    const int64_t *lengths = batch->bag_lengths;
    if (batch->offsets64 || batch->offsets32 || batch->num_offsets != 0) {
        return TBE_INVALID("batch.bag_lengths takes the place of the offsets; leave those unset");
    }
    TBE_TRY(tbe_check_count(num_features, 1, TBE_MAX_BAG_LENGTHS,
                            "with batch.bag_lengths, the number of features"));
    TBE_TRY(tbe_check_array(lengths, num_features, sizeof *lengths, "batch.bag_lengths"));
    TBE_TRY(tbe_check_reach(call, lengths, TBE_HOST_READS, "batch.bag_lengths"));
    /* Without a branch, as this loop shows at a batch of 1. */
    static_assert((TBE_MAX_IDS & (TBE_MAX_IDS + 1U)) == 0, "any larger length has a higher bit");
    uint64_t ids_per_sample = 0;
    uint64_t all_bits = 0;
    for (int64_t f = 0; f < num_features; f++) {
        ids_per_sample += (uint64_t)lengths[f];
        all_bits |= (uint64_t)lengths[f];
    }
    if (all_bits > TBE_MAX_IDS) {
        return refuse_first_bad_length(lengths);
    }
    lookup->bag_lengths = lengths;
    return is_variable ? TBE_OK : count_bags(num_features, (int64_t)ids_per_sample, lookup);
}

tbe_status tbe_place_fixed_bags(const tbe_layout *layout, tbe_lookup *lookup, int32_t *id_starts) {
    if (!lookup->bag_lengths) {
        return TBE_OK;
    }
    int64_t position = 0; /* below 2^62, as the bags and the lengths are below 2^31 */
    for (int64_t f = 0, bag = 0; f < layout->num_features; f++) {
        const int64_t end_bag = tbe_feature_first_bag(lookup, f + 1);
        id_starts[f] = (int32_t)position; /* if it does not fit, the batch is refused below */
        position += (end_bag - bag) * lookup->bag_lengths[f];
        bag = end_bag;
    }
    if (position != lookup->num_ids) {
        return TBE_INVALID("batch.num_ids is %" PRId64 ", and the bags' lengths add up to %" PRId64,
                           lookup->num_ids, position);
    }
    id_starts[layout->num_features] = (int32_t)position;
    lookup->feature_id_starts = id_starts;
    return TBE_OK;
}
