#include "cuda/backward/workspace.cuh"

#include "cuda/host/resident.cuh"
#include "cuda/host/runtime.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {

tbe_status carve(const tbe_layout &layout, int64_t num_ids, int64_t num_bags, carver &memory,
                 workspace &space) {
    space = {};
    space.header = memory.take<workspace_header>(1);
    space.used_ids = memory.take<unsigned>(layout.has_mean ? num_bags : 0);
    space.wins.id_bytes = win_bytes(layout.widest_max);
    space.wins.data = memory.take<uint8_t>(num_ids * space.wins.id_bytes);
    space.zeroed_bytes = static_cast<size_t>(memory.taken_bytes());

    space.ignored_key = static_cast<uint64_t>(layout.trained_rows);
    const int bits = key_bits(space.ignored_key);
    if (!is_small_batch(num_ids, space.ignored_key)) {
        TBE_TRY(check(sort_pairs(space.scratch, space.keys, space.positions,
                                 static_cast<int>(num_ids), bits < 32 ? bits : 32, nullptr),
                      "size the sort"));
    }
    space.scratch.data = memory.take<char>(tbe_max(static_cast<int64_t>(space.scratch.bytes), 1));
    space.uses = memory.take<id_use>(num_ids);
    space.wide_keys = memory.take<uint64_t>(bits > 32 ? num_ids : 0);
    space.keys = {memory.take<unsigned>(num_ids), memory.take<unsigned>(num_ids)};
    space.positions = {memory.take<unsigned>(num_ids), memory.take<unsigned>(num_ids)};

    /* Whole lanes of 8 columns, so that every slot is aligned. */
    const int64_t slots =
        num_ids > TBE_CHUNK_TERMS ? 2 * tbe_ceil_div(num_ids, TBE_CHUNK_TERMS) : 0;
    space.slot_floats = tbe_ceil_div(layout.resident->widest_trained, 8) * 8;
    space.chunk_sums = memory.take<float>(slots * space.slot_floats);
    space.fold_tasks = memory.take<fold_task>(most_fold_tasks(num_ids));
    return TBE_OK;
}

tbe_status workspace_bytes(const tbe_layout &layout, int64_t num_ids, int64_t num_bags,
                           int64_t *bytes) {
    carver counter;
    workspace space;
    TBE_TRY(carve(layout, num_ids, num_bags, counter, space));
    *bytes = counter.needed_bytes();
    return TBE_OK;
}

tbe_status carve_workspace(const tbe_call &call, const tbe_lookup &lookup, workspace *space) {
    carver memory(call.workspace);
    return carve(*call.layout, lookup.num_ids, lookup.num_bags, memory, *space);
}

} // namespace tbe_cuda
