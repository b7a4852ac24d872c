/* What the pooling kernels share: how a thread block finds its tile, and checks its offsets. */
#ifndef TBE_CUDA_FORWARD_POOLING_JOB_CUH
#define TBE_CUDA_FORWARD_POOLING_JOB_CUH

#include "cuda/device/faults.cuh"
#include "cuda/forward/grids.cuh"
#include "cuda/forward/row_stream.cuh"

namespace tbe_cuda {

template <class Grid> struct pooling_job {
    tbe_lookup lookup;
    fault_policy policy;
    const tbe_table_desc *feature_tables;
    const char *weights;
    char *output;
    tbe_dtype output_dtype;
    tiling cut;
    Grid grid;
};

template <class Blocks>
auto make_pooling_job(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                      const tbe_matrix &output, const tiling &cut, const Blocks &blocks) {
    const tbe_layout &layout = *call.layout;
    using grid_type = decltype(grid_over(blocks, layout, lookup, cut));
    return pooling_job<grid_type>{lookup_on_device(layout, lookup),
                                  {call.record, nullptr, call.skip_bad_ids},
                                  layout.resident->feature_tables,
                                  weights,
                                  static_cast<char *>(output.data),
                                  output.dtype,
                                  cut,
                                  grid_over(blocks, layout, lookup, cut)};
}

/* Which part of the call a thread block has. */
struct tile_place {
    int block;
    int group_bits;
    unsigned slice;
    int first_bag;
    int bags; /* 0 in a spare thread block */
};

template <class Grid> TBE_DEVICE tile_place place_tile(const pooling_job<Grid> &job) {
    const grid_place place = job.grid.place(blockIdx.x);
    const auto slices = static_cast<unsigned>(job.cut.slices(place.lanes));
    const unsigned tile = slices == 1 ? place.index : place.index / slices;
    const tbe_block block = job.grid.blocks.at(job.lookup, place.block);
    const int tile_bags = job.cut.tile_bags(place.lanes);
    const auto block_bags = static_cast<unsigned>(block.end_bag - block.first_bag);
    const auto earlier = static_cast<int>(min(tile * static_cast<unsigned>(tile_bags), block_bags));
    return {place.block, job.cut.group_bits(place.lanes), place.index - tile * slices,
            static_cast<int>(block.first_bag) + earlier,
            min(static_cast<int>(block_bags) - earlier, tile_bags)};
}

template <class Grid>
TBE_DEVICE void describe_tile(const pooling_job<Grid> &job, const tile_place &place,
                              bag_tile &tile) {
    const tbe_block block = job.grid.blocks.at(job.lookup, place.block);
    const tbe_table_desc table = job.feature_tables[block.feature];
    const int64_t column = (int64_t{place.slice} << place.group_bits) * lane_columns(table.dtype);
    const int64_t output_bytes = float_bytes(job.output_dtype);
    tile.table = table;
    tile.first_column = static_cast<int>(column);
    tile.columns = static_cast<int>(tbe_max(table.width - column, 0));
    tile.code_bytes = static_cast<unsigned>(stored_bytes(int64_t{tile.columns}, table.dtype));
    tile.table.byte_offset += stored_bytes(column, table.dtype);
    tile.weights = job.weights;
    tile.misfit = (low_bits(job.weights) + static_cast<unsigned>(table.byte_offset)) |
                  static_cast<unsigned>(table.row_bytes);
    tile.output =
        job.output ? job.output + (tbe_bag_output(&block, place.first_bag) + column) * output_bytes
                   : nullptr;
    tile.output_step_bytes = block.output_step * output_bytes;
    tile.output_dtype = job.output_dtype;
    tile.pooling = block.pooling;
    tile.group_bits = place.group_bits;
    tile.first_bag = place.first_bag;
    tile.bags = place.bags;
    tile.bad_ids = 0;
    tile.is_first_slice = place.slice == 0;
    tile.counts_ignored_ids =
        block.pooling == TBE_POOL_MEAN && (table.has_padding || job.policy.skip_bad_ids);
}

/* What a thread has seen of its tile's offsets. */
struct offset_findings {
    bool has_bad = false;
    bool has_long_bag = false;
};

template <class Blocks>
TBE_DEVICE offset_findings stage_offsets(const tbe_lookup &lookup, const Blocks &blocks,
                                         const tile_place &place, bag_tile &tile) {
    offset_findings found;
    TBE_KEEP_LOOP
    for (auto i = static_cast<int>(threadIdx.x); i < place.bags; i += block_threads) {
        const auto bag = static_cast<unsigned>(place.first_bag + i);
        int64_t ends[2];
        if (blocks.has_lengths) {
            ends[0] = blocks.bag_start(lookup, place.block, bag);
            ends[1] = blocks.bag_start(lookup, place.block, bag + 1);
        } else {
            load_indices(lookup.offsets, {bag, bag + 1}, ends);
        }
        found.has_bad |= ends[0] < 0 || !tbe_is_valid_offset(ends[0], ends[1], lookup.num_ids);
        const auto begin = static_cast<unsigned>(ends[0]);
        const auto end = static_cast<unsigned>(ends[1]);
        found.has_long_bag |= end - begin > TBE_CHUNK_TERMS;
        tile.starts[i + 1] = end;
        if (i == 0) {
            tile.starts[0] = begin;
        }
    }
    return found;
}

/* If is_own(tile), calls pool(format, tile, has_long_bag), which returns false at a bad offset. */
template <class Grid, class Test, class Pool>
TBE_DEVICE findings pool_tile(const pooling_job<Grid> &job, Test is_own, Pool pool) {
    __shared__ bag_tile tile;
    if (job.lookup.num_bags == 0) {
        return {0, is_bad_offset_at(job.lookup, 0)};
    }
    const tile_place place = place_tile(job);
    if (place.bags == 0) {
        return {};
    }
    /* The last thread, so that its loads overlap those of the offsets, which start at the first. */
    if (threadIdx.x == block_threads - 1) {
        describe_tile(job, place, tile);
    }
    const offset_findings offsets = stage_offsets(job.lookup, job.grid.blocks, place, tile);
    const bool is_unusual = __syncthreads_or(offsets.has_bad || offsets.has_long_bag);
    if (!is_own(tile)) {
        return {};
    }
    if ((is_unusual && __syncthreads_or(offsets.has_bad)) ||
        !with_format(tile.table.dtype, [&](auto type) { return pool(type, tile, is_unusual); })) {
        return {0, true};
    }
    /* Every slice has met the same ids. */
    return {threadIdx.x == 0 && tile.is_first_slice ? tile.bad_ids : 0, false};
}

} // namespace tbe_cuda

#endif
