/* The blocks of bags (tbe_block) that one launch covers. The two structs answer the same questions,
 * so a kernel is written once for both. */
#ifndef TBE_CUDA_DEVICE_BLOCKS_CUH
#define TBE_CUDA_DEVICE_BLOCKS_CUH

#include "cuda/device/offsets.cuh"
#include "cuda/device/search.cuh"

namespace tbe_cuda {

/* The bag, among [first_bag, end_bag), that holds a position. */
TBE_DEVICE int search_offsets(const tbe_lookup &lookup, int first_bag, int end_bag,
                              int64_t position) {
    return last_where(first_bag, end_bag,
                      [&](int bag) { return offset_at(lookup, bag) <= position; });
}

/* A fixed batch with offsets: every feature, however many, from the layout's resident arrays. */
struct fixed_blocks {
    static constexpr bool has_lengths = false;

    int count;
    int end_bag;

    TBE_DEVICE int first_bag() const { return 0; }
    TBE_DEVICE int first_sample(int /*block*/) const { return 0; }
    TBE_DEVICE tbe_block at(const tbe_lookup &lookup, int block) const {
        return tbe_fixed_block(&lookup, block);
    }
    TBE_DEVICE int of_bag(const tbe_lookup &lookup, int bag) const {
        return bag / static_cast<int>(lookup.batch_size);
    }

    /* The position of a block's first id. Block `count` gives the end of the last. */
    TBE_DEVICE int64_t first_id(const tbe_lookup &lookup, int block) const {
        return offset_at(lookup, block * lookup.batch_size);
    }
    /* The same for one of a block's bags, or the one after its last. */
    TBE_DEVICE int64_t bag_start(const tbe_lookup &lookup, int /*block*/, int64_t bag) const {
        return offset_at(lookup, bag);
    }
    TBE_DEVICE int bag_holding(const tbe_lookup &lookup, int64_t position) const {
        return search_offsets(lookup, 0, end_bag, position);
    }
};

/* Some blocks of a variable batch, or of one with fixed-length bags. Each has at least one bag.
 * They travel in the kernel's parameters, which takes no device memory and no copy, and lets a
 * graph keep them. */
struct listed_blocks {
    static constexpr int capacity = 128;

    int count;
    int end_bag;
    int earlier_samples; /* of the first block's feature, in earlier launches */
    bool is_variable;
    bool has_lengths;
    int64_t output_starts[capacity];
    int first_bags[capacity + 1];
    int first_ids[capacity + 1]; /* only with has_lengths */
    int features[capacity];

    TBE_DEVICE int first_bag() const { return first_bags[0]; }

    TBE_DEVICE int first_sample(int block) const {
        const int first =
            1 + last_where(-1, block, [&](int k) { return features[k] < features[block]; });
        return (first == 0 ? earlier_samples : 0) + first_bags[block] - first_bags[first];
    }

    __host__ TBE_DEVICE tbe_block at(const tbe_lookup &lookup, int block) const {
        tbe_block result = tbe_variable_block(&lookup, features[block], first_bags[block],
                                              first_bags[block + 1], output_starts[block]);
        result.output_step = is_variable ? result.output_step : lookup.row_stride;
        return result;
    }

    TBE_DEVICE int of_bag(const tbe_lookup & /*lookup*/, int bag) const {
        return last_where(0, count, [&](int block) { return first_bags[block] <= bag; });
    }

    TBE_DEVICE int64_t first_id(const tbe_lookup &lookup, int block) const {
        return has_lengths ? first_ids[block] : offset_at(lookup, first_bags[block]);
    }

    TBE_DEVICE int64_t bag_start(const tbe_lookup &lookup, int block, int64_t bag) const {
        return has_lengths ? first_ids[block] + (bag - first_bags[block]) * bag_length(block)
                           : offset_at(lookup, bag);
    }

    TBE_DEVICE int bag_holding(const tbe_lookup &lookup, int64_t position) const {
        if (!has_lengths) {
            return search_offsets(lookup, first_bag(), end_bag, position);
        }
        const int block = last_where(0, count, [&](int k) { return first_ids[k] <= position; });
        return first_bags[block] +
               static_cast<int>(position - first_ids[block]) / bag_length(block);
    }

    /* The parameters have no room for an array of these. */
    TBE_DEVICE int bag_length(int block) const {
        return (first_ids[block + 1] - first_ids[block]) /
               (first_bags[block + 1] - first_bags[block]);
    }

    void append(const tbe_lookup &lookup, const tbe_block &block) {
        if (count == 0) {
            earlier_samples =
                static_cast<int>(block.first_bag - tbe_feature_first_bag(&lookup, block.feature));
        }
        output_starts[count] = block.output_start;
        features[count] = static_cast<int>(block.feature);
        first_bags[count] = static_cast<int>(block.first_bag);
        first_bags[count + 1] = end_bag = static_cast<int>(block.end_bag);
        if (has_lengths) {
            first_ids[count] = static_cast<int>(tbe_bag_start(&lookup, block.first_bag));
            first_ids[count + 1] = static_cast<int>(tbe_bag_start(&lookup, block.end_bag));
        }
        count++;
    }
};

inline fixed_blocks all_features(const tbe_layout &layout, const tbe_lookup &lookup) {
    return {static_cast<int>(layout.num_features), static_cast<int>(lookup.num_bags)};
}

/* Calls `launch_on` with the blocks of each launch that the batch needs, in the order of its bags.
 * With offsets there is at least one, since even a batch of no bags has an offset to check. */
template <class Launch>
tbe_status for_each_launch(const tbe_layout &layout, const tbe_lookup &lookup, Launch launch_on) {
    if (!lookup.bag_lengths && (!lookup.block_bag_starts || lookup.num_bags == 0)) {
        return launch_on(all_features(layout, lookup));
    }
    listed_blocks list = {};
    list.is_variable = lookup.block_bag_starts != nullptr;
    list.has_lengths = lookup.bag_lengths != nullptr;
    for (int64_t k = 0; k < lookup.num_blocks; k++) {
        const tbe_block block = tbe_block_at(&lookup, k);
        if (block.first_bag == block.end_bag) {
            continue;
        }
        list.append(lookup, block);
        if (list.count == listed_blocks::capacity || block.end_bag == lookup.num_bags) {
            TBE_TRY(launch_on(list));
            list.count = 0;
        }
    }
    return TBE_OK;
}

} // namespace tbe_cuda

#endif
