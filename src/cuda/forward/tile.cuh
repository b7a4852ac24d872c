/* A thread block's tile of bags, in shared memory, and a thread's place in it. What lies here takes
 * no registers, which the rows in flight need. */
#ifndef TBE_CUDA_FORWARD_TILE_CUH
#define TBE_CUDA_FORWARD_TILE_CUH

#include "cuda/forward/tiling.cuh"

namespace tbe_cuda {

/* The most ids that a thread checks in one round. Even the smallest group then has enough loads. */
constexpr int ids_per_thread = 4;
static_assert(ids_per_thread * fewest_padded_lanes % forward_loads == 0);

/* A spare slot after each group's keeps the groups' reads in different banks. */
constexpr int term_slots = block_threads * ids_per_thread + most_groups;

struct staged_terms {
    const char *rows[term_slots]; /* at the slice's first column */
    float factors[term_slots];
};

/* What each lane group hands on after one round of a tile with long bags. */
struct chunk_sums {
    floats<lane_columns(TBE_FP16)> sums[block_threads];
    unsigned used_ids[most_groups];
};

struct bag_tile {
    tbe_table_desc table; /* with its byte_offset moved on to the slice's first column */
    const char *weights;
    char *output; /* of the first bag, at that column */
    int64_t output_step_bytes;
    tbe_dtype output_dtype;
    tbe_pooling pooling;
    unsigned misfit;     /* of every row's address and size */
    int first_column;    /* of the slice */
    int columns;         /* from the slice's first to the row's end */
    unsigned code_bytes; /* the same stretch in a quantised row, where its scale and bias follow */
    int group_bits;
    int first_bag;
    int bags;
    unsigned bad_ids; /* so far */
    bool is_first_slice;
    bool counts_ignored_ids; /* only where they can change a mean */

    unsigned starts[most_tile_bags + 1]; /* the bags' checked offsets */
    union {
        staged_terms terms;
        chunk_sums chunks;
    };

    TBE_DEVICE int groups() const { return block_threads >> group_bits; }
    TBE_DEVICE unsigned lanes() const { return 1U << group_bits; }
    TBE_DEVICE int own_group() const { return static_cast<int>(threadIdx.x >> group_bits); }
    TBE_DEVICE unsigned own_lane() const { return threadIdx.x & (lanes() - 1); }

    /* The thread that has this one's columns in another group. */
    TBE_DEVICE unsigned peer_in(int group) const {
        return (static_cast<unsigned>(group) << group_bits) + own_lane();
    }

    /* Not above 0 for a lane that only pads its group. */
    TBE_DEVICE int own_columns(tbe_dtype dtype) const {
        return min(columns - static_cast<int>(own_lane()) * lane_columns(dtype),
                   lane_columns(dtype));
    }
};

/* A lane's part of a bag's sum so far. */
template <tbe_dtype Type> struct running_sum {
    floats<lane_columns(Type)> values = {};
    unsigned used_ids = 0; /* right for a mean alone */
};

/* `bag` counts from the tile's first. */
template <tbe_dtype Type>
TBE_DEVICE void write_values(const bag_tile &tile, int bag,
                             const floats<lane_columns(Type)> &values) {
    const int column = static_cast<int>(tile.own_lane()) * lane_columns(Type);
    store_floats(in_global_memory(tile.output) + bag * tile.output_step_bytes +
                     bytes_of(column, tile.output_dtype),
                 tile.output_dtype, tile.own_columns(Type), values);
}

template <tbe_dtype Type>
TBE_DEVICE void write_bag(const bag_tile &tile, int bag, running_sum<Type> sum) {
    const float divisor = tbe_bag_divisor(tile.pooling, sum.used_ids);
    if (divisor != 1.0F) {
        TBE_UNROLL
        for (float &value : sum.values.at) {
            value /= divisor;
        }
    }
    write_values<Type>(tile, bag, sum.values);
}

} // namespace tbe_cuda

#endif
