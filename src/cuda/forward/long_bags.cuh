/* A tile with a bag of more than 256 ids. Its lane groups take the bags' chunks side by side, a
 * round at a time, and the first group then adds those sums in the contract's order. */
#ifndef TBE_CUDA_FORWARD_LONG_BAGS_CUH
#define TBE_CUDA_FORWARD_LONG_BAGS_CUH

#include "cuda/forward/row_stream.cuh"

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

/* A place in the tile's chunks, which follow each other bag by bag. An empty bag has one. */
struct chunk_cursor {
    const bag_tile &tile;
    int bag = 0;
    unsigned index = 0; /* in the bag */

    TBE_DEVICE bool is_inside() const { return bag < tile.bags; }

    TBE_DEVICE unsigned bag_chunks() const {
        const unsigned length = tile.starts[bag + 1] - tile.starts[bag];
        return length == 0 ? 1 : (length - 1) / TBE_CHUNK_TERMS + 1;
    }

    TBE_DEVICE void advance(int steps) {
        for (index += static_cast<unsigned>(steps); is_inside() && index >= bag_chunks(); bag++) {
            index -= bag_chunks();
        }
    }
};

/* Every chunk checks one later offset. Otherwise offsets that jump to and fro between tiles could
 * send each thread block through all the ids. */
TBE_DEVICE bool meets_bad_offset(const tbe_lookup &lookup, const chunk_cursor &chunk) {
    const int64_t later = int64_t{chunk.tile.first_bag} + chunk.bag + 1 + chunk.index;
    return tbe_bag_start(&lookup, tbe_min(later, lookup.num_bags)) <
           chunk.tile.starts[chunk.bag + 1];
}

template <tbe_dtype Type>
TBE_DEVICE void sum_own_chunk(const tbe_lookup &lookup, bag_tile &tile, const chunk_cursor &chunk) {
    unsigned first = 0;
    unsigned end = 0;
    if (chunk.is_inside()) {
        first = tile.starts[chunk.bag] + chunk.index * TBE_CHUNK_TERMS;
        end = min(first + TBE_CHUNK_TERMS, tile.starts[chunk.bag + 1]);
    }
    const running_sum<Type> sum = sum_rows<Type>(lookup, tile, first, end);
    if (chunk.is_inside() && chunk.bag_chunks() == 1 && tile.own_columns(Type) > 0) {
        write_bag(tile, chunk.bag, sum);
    }
    TBE_UNROLL
    for (int i = 0; i < lane_columns(Type); i++) {
        tile.chunks.sums[threadIdx.x].at[i] = sum.values.at[i];
    }
    if (tile.own_lane() == 0) {
        tile.chunks.used_ids[tile.own_group()] = sum.used_ids;
    }
}

/* What the first group keeps of a bag that goes on in the next round. */
template <tbe_dtype Type> struct unfinished_bag {
    floats<lane_columns(Type)> levels[upper_levels];
    unsigned used_ids = 0;
};

template <tbe_dtype Type>
TBE_DEVICE void fold_round(const bag_tile &tile, chunk_cursor chunk, unfinished_bag<Type> &bag) {
    TBE_KEEP_LOOP
    for (int group = 0; group < tile.groups() && chunk.is_inside(); group++, chunk.advance(1)) {
        if (chunk.bag_chunks() == 1) { /* its own group has written it */
            continue;
        }
        floats<lane_columns(Type)> sum;
        TBE_UNROLL
        for (int i = 0; i < lane_columns(Type); i++) {
            sum.at[i] =
                tile.chunks
                    .sums[(static_cast<unsigned>(group) << tile.group_bits) + tile.own_lane()]
                    .at[i];
        }
        bag.used_ids += tile.chunks.used_ids[group];
        fold_chunk(sum, bag.levels, chunk.index, chunk.bag_chunks());
        if (chunk.index + 1 == chunk.bag_chunks()) {
            write_bag<Type>(tile, chunk.bag, {sum, bag.used_ids});
            bag.used_ids = 0;
        }
    }
}

/* Returns false at a bad offset. */
template <tbe_dtype Type> TBE_DEVICE bool pool_chunks(const tbe_lookup &lookup, bag_tile &tile) {
    unfinished_bag<Type> unfinished;
    chunk_cursor chunk = {tile};
    chunk.advance(tile.own_group());
    do {
        sum_own_chunk<Type>(lookup, tile, chunk);
        if (__syncthreads_or(chunk.is_inside() && meets_bad_offset(lookup, chunk))) {
            return false;
        }
        if (tile.own_group() == 0 && tile.own_columns(Type) > 0) {
            fold_round(tile, chunk, unfinished);
        }
        chunk.advance(tile.groups());
    } while (__syncthreads_or(chunk.is_inside()));
    return true;
}

} // namespace tbe_cuda

#endif
