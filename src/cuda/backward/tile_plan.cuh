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
    const char *upstream;
    tbe_dtype upstream_dtype;

    /* Without, each row is one chunk of no terms. */
    __host__ TBE_DEVICE bool has_terms() const { return upstream || space.terms; }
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
    const char *upstream[most_terms];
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

/* Where the entry's run starts, if a chunk starts at the entry; or else -1. */
TBE_DEVICE int run_start_of_chunk(const workspace &space, int entry, run_id run) {
    if (entry == 0 || !is_in_run(space, entry - 1, run)) {
        return entry;
    }
    if (entry < TBE_CHUNK_TERMS || !is_in_run(space, entry - TBE_CHUNK_TERMS, run)) {
        return -1;
    }
    const int run_start = 1 + last_where(-1, entry - TBE_CHUNK_TERMS,
                                         [&](int i) { return !is_in_run(space, i, run); });
    return (entry - run_start) % TBE_CHUNK_TERMS == 0 ? run_start : -1;
}

/* The end of the entry's run, or `limit` if that comes first. Most runs are short. */
TBE_DEVICE int run_end(const workspace &space, int entry, run_id run, int limit) {
    return 1 + last_nearby_where(entry, limit, [&](int i) { return is_in_run(space, i, run); });
}

TBE_DEVICE id_use stage_term(const sorted_list &list, int tile_start, int term, tile_plan &plan) {
    const workspace &space = list.space;
    const unsigned position = space.positions.current[tile_start + term];
    const id_use use = space.uses[position];
    if (!list.has_terms()) {
        return use;
    }
    const resolved_term staged =
        space.terms ? space.terms[position]
                    : resolved_term{list.upstream + use.upstream * float_bytes(list.upstream_dtype),
                                    factor_of(use, position, list.lookup, space), 0, 0};
    plan.upstream[term] = staged.upstream;
    plan.factors[term] = staged.factor;
    if (low_bits(staged.upstream) % vector_bytes != 0) {
        atomicOr(&plan.upstream_bits, low_bits(staged.upstream) % vector_bytes);
    }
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
    const run_id run = run_at(space, entry, key);
    const int run_start = run_start_of_chunk(space, entry, run);
    if (run_start < 0 || (!list.has_terms() && run_start != entry)) {
        return;
    }
    const auto num_ids = static_cast<int>(list.lookup.num_ids);
    /* A later chunk of a hot row looks only one entry past itself, to learn whether more follow. */
    const int index = (entry - run_start) / TBE_CHUNK_TERMS;
    const bool leads_fold = index % TBE_CHUNK_TERMS == 0;
    const int end =
        run_end(space, entry, run,
                leads_fold ? num_ids : entry + min(num_ids - entry, TBE_CHUNK_TERMS + 1));
    if (space.terms && index == 0) {
        if (is_first_slice) {
            run_marks(space)[entry] = run_mark::of(end, end < num_ids && key_at(space, end) == key);
        }
        if (end - entry <= most_short_terms) {
            return;
        }
    }
    const tbe_table_desc &table = table_of(use, list.lookup);
    chunk planned = {tbe_row_gradient(&table, static_cast<int64_t>(key) - table.first_row),
                     static_cast<int>(table.width), -1, term, term};
    if (space.terms) {
        planned.gradient = run_sum_start(space, run_start);
    } else if (list.starts) {
        const tbe_sparse_start start = list.starts[list.lookup.features[use.feature].table];
        planned.gradient = start.value + (row_numbers(space)[run_start] - start.row) * table.width;
    }
    if (list.has_terms()) {
        planned.end_term += min(end - entry, static_cast<int>(TBE_CHUNK_TERMS));
        if (end - run_start > TBE_CHUNK_TERMS) {
            planned.slot = chunk_slot(run_start, index);
        }
        if (planned.slot >= 0 && leads_fold && is_first_slice) {
            const int chunks = (end - 1 - run_start) / TBE_CHUNK_TERMS + 1;
            space.fold_tasks[atomicAdd(&space.header->fold_tasks, 1U)] = {
                planned.gradient, planned.width, run_start, index, chunks};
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

/* Beside a plan, in a layout with max pooling: the positions at which its terms' wins lie. */
using term_wins = unsigned[most_terms];

TBE_DEVICE void plan_maxima(const sorted_list &list, int tile_start, tile_plan &plan,
                            term_wins &wins) {
    const workspace &space = list.space;
    for (auto term = static_cast<int>(threadIdx.x); term < plan.num_terms; term += block_threads) {
        const unsigned position = space.positions.current[tile_start + term];
        const bool by_max = is_maximum(space.uses[position], list.lookup);
        wins[term] = by_max ? position : not_by_max;
        plan.factors[term] = by_max ? 1.0F : plan.factors[term];
    }
    __syncthreads();
}

} // namespace tbe_cuda

#endif
