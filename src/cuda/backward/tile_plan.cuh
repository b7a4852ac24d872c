/* A block's view of its tile of the sorted list, in shared memory: the chunks that start there, and
 * their terms. It is built a thread to an entry, so all the dependent loads go side by side. */
#ifndef TBE_CUDA_BACKWARD_TILE_PLAN_CUH
#define TBE_CUDA_BACKWARD_TILE_PLAN_CUH

#include "cuda/backward/workspace.cuh"
#include "cuda/device/search.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

struct sorted_list {
    tbe_lookup lookup;
    workspace space;
    const tbe_sparse_start *starts; /* null where the gradient is dense */
    bool has_terms;                 /* without, each row is one chunk of no terms */
};

struct chunk {
    int64_t gradient; /* its row's first element */
    int width;
    int slot; /* -1 where it is its row's only chunk */
    int first_term;
    int end_term;
};

/* The tile's last entry can start a whole chunk. */
constexpr int most_terms = block_threads + TBE_CHUNK_TERMS - 1;

constexpr int most_shared_chunks = (block_threads - 1) / (most_unshared_terms + 1) + 1;

struct tile_plan {
    int64_t upstream[most_terms];
    float factors[most_terms];
    /* In any order. Rows of a single term fill it from the back, and the others from the front. */
    chunk chunks[block_threads];
    chunk shared_chunks[most_shared_chunks];
    int num_chunks;
    int num_shared;
    int num_singles;
    int num_terms;
    int narrowest;
    int widest;
    unsigned upstream_bits; /* the OR of the low bits of `upstream` */
};

/* Where the entry's row starts, if a chunk starts at the entry; or else -1. */
TBE_DEVICE int row_start_of_chunk(const workspace &space, int entry, uint64_t key) {
    if (entry == 0 || key_at(space, entry - 1) != key) {
        return entry;
    }
    if (entry < TBE_CHUNK_TERMS || key_at(space, entry - TBE_CHUNK_TERMS) != key) {
        return -1;
    }
    const int row_start =
        1 + last_where(-1, entry - TBE_CHUNK_TERMS, [&](int i) { return key_at(space, i) != key; });
    return (entry - row_start) % TBE_CHUNK_TERMS == 0 ? row_start : -1;
}

/* The end of the entry's row, or `limit` if that comes first. Most rows have one entry. */
TBE_DEVICE int row_end(const workspace &space, int entry, uint64_t key, int limit) {
    const auto is_in_row = [&](int i) { return key_at(space, i) == key; };
    return 1 + (entry + 1 < limit && is_in_row(entry + 1) ? last_where(entry + 1, limit, is_in_row)
                                                          : entry);
}

TBE_DEVICE id_use stage_term(const sorted_list &list, int tile_start, int term, tile_plan &plan) {
    const unsigned position = list.space.positions.current[tile_start + term];
    const id_use use = list.space.uses[position];
    plan.upstream[term] = use.upstream;
    if (use.upstream % 8 != 0) {
        atomicOr(&plan.upstream_bits, static_cast<unsigned>(use.upstream % 8));
    }
    plan.factors[term] =
        tbe_sample_weight(&list.lookup, position) / divisor_of(use, list.lookup, list.space);
    return use;
}

TBE_DEVICE void plan_entry(const sorted_list &list, int tile_start, int term, bool is_first_slice,
                           tile_plan &plan) {
    const workspace &space = list.space;
    const int entry = tile_start + term;
    const uint64_t key = key_at(space, entry);
    if (key == space.ignored_key) {
        return;
    }
    const id_use use = stage_term(list, tile_start, term, plan);
    const int row_start = row_start_of_chunk(space, entry, key);
    if (row_start < 0 || (!list.has_terms && row_start != entry)) {
        return;
    }
    const tbe_table_desc &table = table_of(use, list.lookup);
    chunk planned = {tbe_row_gradient(&table, static_cast<int64_t>(key) - table.first_row),
                     static_cast<int>(table.width), -1, term, term};
    if (list.starts) {
        const tbe_sparse_start start = list.starts[list.lookup.features[use.feature].table];
        planned.gradient = start.value + (row_numbers(space)[row_start] - start.row) * table.width;
    }
    if (list.has_terms) {
        const auto num_ids = static_cast<int>(list.lookup.num_ids);
        /* One past a chunk, to learn whether the row goes on. */
        const int reach =
            row_end(space, entry, key, entry + min(num_ids - entry, TBE_CHUNK_TERMS + 1));
        planned.end_term += min(reach - entry, static_cast<int>(TBE_CHUNK_TERMS));
        const int index = (entry - row_start) / TBE_CHUNK_TERMS;
        if (reach - row_start > TBE_CHUNK_TERMS) {
            planned.slot = chunk_slot(row_start, index);
        }
        if (planned.slot >= 0 && index % TBE_CHUNK_TERMS == 0 && is_first_slice) {
            const int chunks =
                (row_end(space, entry, key, num_ids) - 1 - row_start) / TBE_CHUNK_TERMS + 1;
            space.fold_tasks[atomicAdd(&space.header->fold_tasks, 1U)] = {
                planned.gradient, planned.width, row_start, index, chunks};
        }
    }
    if (planned.end_term - term > most_unshared_terms) {
        plan.shared_chunks[atomicAdd(&plan.num_shared, 1)] = planned;
    } else if (planned.slot < 0 && planned.end_term == term + 1) {
        plan.chunks[block_threads - 1 - atomicAdd(&plan.num_singles, 1)] = planned;
    } else {
        plan.chunks[atomicAdd(&plan.num_chunks, 1)] = planned;
    }
    atomicMin(&plan.narrowest, planned.width);
    atomicMax(&plan.num_terms, planned.end_term);
    atomicMax(&plan.widest, planned.width);
}

TBE_DEVICE void plan_tile(const sorted_list &list, int tile_start, bool is_first_slice,
                          tile_plan &plan) {
    const auto thread = static_cast<int>(threadIdx.x);
    if (thread == 0) {
        plan.num_chunks = plan.num_shared = plan.num_singles = plan.num_terms = plan.widest = 0;
        plan.narrowest = TBE_MAX_WIDTH;
        plan.upstream_bits = 0;
    }
    __syncthreads();
    if (thread < list.lookup.num_ids - tile_start) {
        plan_entry(list, tile_start, thread, is_first_slice, plan);
    }
    __syncthreads();
    for (int term = block_threads + thread; term < plan.num_terms; term += block_threads) {
        stage_term(list, tile_start, term, plan);
    }
    __syncthreads();
}

} // namespace tbe_cuda

#endif
