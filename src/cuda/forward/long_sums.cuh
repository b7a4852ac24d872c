/* The sum of a long bag's chunks, in the contract's order. */
#ifndef TBE_CUDA_FORWARD_LONG_SUMS_CUH
#define TBE_CUDA_FORWARD_LONG_SUMS_CUH

#include "cuda/forward/long_bags.cuh"

namespace tbe_cuda {

/* The levels above a chunk: 256^4 terms are more than a batch can hold. */
constexpr int upper_levels = 3;

/* Adds the sum of chunk `index` of `count` to the levels above it, and after the last chunk leaves
 * the bag's sum in `sum`. The levels lie in local memory, which only a long bag ever touches. */
template <int Count>
TBE_DEVICE void fold_chunk(floats<Count> &sum, floats<Count> *levels, unsigned index,
                           unsigned count) {
    TBE_KEEP_LOOP
    for (; count > 1; levels++) {
        const bool is_first = index % TBE_CHUNK_TERMS == 0;
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            sum.at[i] += is_first ? 0.0F : levels->at[i];
        }
        if (index + 1 < count && (index + 1) % TBE_CHUNK_TERMS != 0) {
            *levels = sum;
            return;
        }
        index /= TBE_CHUNK_TERMS;
        count = (count + TBE_CHUNK_TERMS - 1) / TBE_CHUNK_TERMS;
    }
}

/* A Pool for long_bags.cuh. */
template <tbe_dtype Type> class chunked_sum {
  public:
    static constexpr tbe_dtype type = Type;

    TBE_DEVICE running_sum<Type> reduce(const tbe_lookup &lookup, bag_tile &tile, unsigned first,
                                        unsigned end) const {
        return sum_rows<Type>(lookup, tile, first, end);
    }

    TBE_DEVICE void write(const bag_tile &tile, int bag, const running_sum<Type> &sum) const {
        write_bag(tile, bag, sum);
    }

    TBE_DEVICE void hand_on(bag_tile &tile, const running_sum<Type> &sum) const {
        TBE_UNROLL
        for (int i = 0; i < lane_columns(Type); i++) {
            tile.chunks.sums[threadIdx.x].at[i] = sum.values.at[i];
        }
        if (tile.own_lane() == 0) {
            tile.chunks.used_ids[tile.own_group()] = sum.used_ids;
        }
    }

    TBE_DEVICE void fold(const bag_tile &tile, int group, const chunk_cursor &chunk) {
        floats<lane_columns(Type)> sum;
        TBE_UNROLL
        for (int i = 0; i < lane_columns(Type); i++) {
            sum.at[i] = tile.chunks.sums[tile.peer_in(group)].at[i];
        }
        used_ids_ += tile.chunks.used_ids[group];
        fold_chunk(sum, levels_, chunk.index, chunk.bag_chunks());
        if (chunk.index + 1 == chunk.bag_chunks()) {
            write(tile, chunk.bag, {sum, used_ids_});
            used_ids_ = 0;
        }
    }

  private:
    /* What the first group keeps of a bag that goes on in the next round. */
    floats<lane_columns(Type)> levels_[upper_levels];
    unsigned used_ids_ = 0;
};

} // namespace tbe_cuda

#endif
