/* The blocks of bags (tbe_block) that one launch covers. The two structs answer the same questions,
 * so a kernel is written once for both. */
#ifndef TBE_CUDA_DEVICE_BLOCKS_CUH
#define TBE_CUDA_DEVICE_BLOCKS_CUH

#include "cuda/device/search.cuh"

namespace tbe_cuda {

/* A fixed batch: every feature, however many, from the layout's resident arrays. */
struct fixed_blocks {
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
};

/* Some of a variable batch's blocks, none of them empty. They travel in the kernel's parameters,
 * which takes no device memory and no copy, and lets a graph keep them. */
struct listed_blocks {
    static constexpr int capacity = 128;

    int count;
    int end_bag;
    int64_t output_starts[capacity];
    int first_bags[capacity];
    int first_samples[capacity];
    int features[capacity];

    TBE_DEVICE int first_bag() const { return first_bags[0]; }
    TBE_DEVICE int first_sample(int block) const { return first_samples[block]; }

    __host__ TBE_DEVICE tbe_block at(const tbe_lookup &lookup, int block) const {
        return tbe_variable_block(&lookup, features[block], first_bags[block],
                                  block + 1 < count ? first_bags[block + 1] : end_bag,
                                  output_starts[block]);
    }

    TBE_DEVICE int of_bag(const tbe_lookup & /*lookup*/, int bag) const {
        return last_where(0, count, [&](int block) { return first_bags[block] <= bag; });
    }
};

inline fixed_blocks all_features(const tbe_layout &layout, const tbe_lookup &lookup) {
    return {static_cast<int>(layout.num_features), static_cast<int>(lookup.num_bags)};
}

/* Calls `launch_on` with the blocks of each launch that the batch needs, in the order of its bags.
 * There is at least one, since even a batch of no bags has an offset to check. */
template <class Launch>
tbe_status for_each_launch(const tbe_layout &layout, const tbe_lookup &lookup, Launch launch_on) {
    if (!lookup.block_bag_starts || lookup.num_bags == 0) {
        return launch_on(all_features(layout, lookup));
    }
    listed_blocks list = {};
    for (int64_t k = 0; k < lookup.num_blocks; k++) {
        const tbe_block block = tbe_block_at(&lookup, k);
        if (block.first_bag == block.end_bag) {
            continue;
        }
        const int i = list.count++;
        list.output_starts[i] = block.output_start;
        list.first_bags[i] = static_cast<int>(block.first_bag);
        list.first_samples[i] =
            static_cast<int>(block.first_bag - tbe_feature_first_bag(&lookup, block.feature));
        list.features[i] = static_cast<int>(block.feature);
        list.end_bag = static_cast<int>(block.end_bag);
        if (list.count == listed_blocks::capacity || block.end_bag == lookup.num_bags) {
            TBE_TRY(launch_on(list));
            list.count = 0;
        }
    }
    return TBE_OK;
}

} // namespace tbe_cuda

#endif
