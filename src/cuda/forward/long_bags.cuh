/* A tile whose bags may have more than 256 ids. Its lane groups take the bags' chunks side by side,
 * a round at a time, and the first group then combines those in order. What they compute is up to a
 * Pool, which has:
 *
 *   type                            the table's format
 *   reduce(lookup, tile, from, to)  a lane's result for one chunk
 *   write(tile, bag, result)        for a bag of one chunk
 *   hand_on(tile, result)           leaves it in shared memory
 *   fold(tile, group, chunk)        takes what that group left, and writes the bag after its last
 */
#ifndef TBE_CUDA_FORWARD_LONG_BAGS_CUH
#define TBE_CUDA_FORWARD_LONG_BAGS_CUH

#include "cuda/device/offsets.cuh"
#include "cuda/forward/row_stream.cuh"

namespace tbe_cuda {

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
    return has_offsets(lookup) &&
           offset_at(lookup, tbe_min(later, lookup.num_bags)) < chunk.tile.starts[chunk.bag + 1];
}

template <class Pool>
TBE_DEVICE void pool_own_chunk(const tbe_lookup &lookup, bag_tile &tile, const chunk_cursor &chunk,
                               const Pool &pool) {
    unsigned first = 0;
    unsigned end = 0;
    if (chunk.is_inside()) {
        first = tile.starts[chunk.bag] + chunk.index * TBE_CHUNK_TERMS;
        end = min(first + TBE_CHUNK_TERMS, tile.starts[chunk.bag + 1]);
    }
    const auto result = pool.reduce(lookup, tile, first, end);
    if (chunk.is_inside() && chunk.bag_chunks() == 1 && tile.own_columns(Pool::type) > 0) {
        pool.write(tile, chunk.bag, result);
    }
    pool.hand_on(tile, result);
}

template <class Pool>
TBE_DEVICE void fold_round(const bag_tile &tile, chunk_cursor chunk, Pool &pool) {
    TBE_KEEP_LOOP
    for (int group = 0; group < tile.groups() && chunk.is_inside(); group++, chunk.advance(1)) {
        if (chunk.bag_chunks() > 1) { /* or its own group has written it */
            pool.fold(tile, group, chunk);
        }
    }
}

/* Returns false at a bad offset. */
template <class Pool>
TBE_DEVICE bool pool_chunks(const tbe_lookup &lookup, bag_tile &tile, Pool &pool) {
    chunk_cursor chunk = {tile};
    chunk.advance(tile.own_group());
    do {
        pool_own_chunk(lookup, tile, chunk, pool);
        if (__syncthreads_or(chunk.is_inside() && meets_bad_offset(lookup, chunk))) {
            return false;
        }
        if (tile.own_group() == 0 && tile.own_columns(Pool::type) > 0) {
            fold_round(tile, chunk, pool);
        }
        chunk.advance(tile.groups());
    } while (__syncthreads_or(chunk.is_inside()));
    return true;
}

} // namespace tbe_cuda

#endif
