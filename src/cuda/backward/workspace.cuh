/* What backward's kernels hand to each other, and where it lies in the caller's workspace. */
#ifndef TBE_CUDA_BACKWARD_WORKSPACE_CUH
#define TBE_CUDA_BACKWARD_WORKSPACE_CUH

#include "cuda/backward/sort.cuh"
#include "cuda/device/rows.cuh"
#include "cuda/device/wins.cuh"
#include "cuda/host/carver.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

/* An id, with what its bag implies. */
struct alignas(16) id_use {
    int64_t upstream; /* the first element of its upstream row */
    int feature;      /* -1 where the id is ignored */
    int bag;
};

TBE_DEVICE id_use ignored_use() { return {0, -1, 0}; }

/* A used id of a fused call, with all that a sum needs of its micro-batch. */
struct alignas(16) resolved_term {
    const char *upstream;
    float factor;
    uint16_t is_maximum; /* 1 where it counts only in the columns that it won, or else 0 */
    uint16_t micro_batch;
};
static_assert(TBE_MAX_MICRO_BATCHES <= UINT16_MAX + 1);

/* A run is the terms that one micro-batch has for one row. They are neighbours in the sorted list,
 * and are summed by themselves. In a backward, each row is one run. */
struct run_id {
    uint64_t key;
    int micro_batch;
};

/* In a fused call, the lanes that update a row sum its short runs, and the longer ones are summed
 * beforehand. */
constexpr int most_short_terms = 32;
static_assert(most_short_terms <= TBE_CHUNK_TERMS, "a short run is one chunk");

/* A row of more than one chunk, at a chunk that starts a group of 256. */
struct fold_task {
    int64_t gradient; /* the row's first element */
    int width;
    int row_start; /* in the sorted list */
    int chunk;
    int chunks;
};

struct workspace_header {
    unsigned has_failed; /* once set, no kernel writes a gradient */
    unsigned fold_tasks;
    unsigned num_rows; /* of a sparse gradient */
};

struct workspace {
    /* Before each call, the workspace is zeroed up to the end of these three. */
    workspace_header *header;
    unsigned *used_ids; /* per bag, where the layout has a mean */
    win_bits wins;      /* by position */
    size_t zeroed_bytes;

    /* A key is a row's number among the trained rows of all tables. Ignored ids, and those of a
     * quantised table, get the number after the last, and so sort to the end. */
    uint64_t ignored_key;
    id_use *uses;           /* by position */
    uint64_t *wide_keys;    /* by position, only where keys pass 32 bits */
    resolved_term *terms;   /* by position, only in a fused call */
    bool has_micro_batches; /* more than one */
    int64_t first_position; /* where the arrays are a later micro-batch's part of the whole */
    double_buffer keys;
    double_buffer positions;
    sort_scratch scratch;

    float *chunk_sums;
    int64_t slot_floats;
    fold_task *fold_tasks;
};

tbe_status carve(const tbe_layout &layout, int64_t num_ids, int64_t num_bags, carver &memory,
                 workspace &space);
tbe_status carve_workspace(const tbe_call &call, const tbe_lookup &lookup, workspace *space);

inline int key_bits(uint64_t ignored_key) { return 64 - __builtin_clzll(ignored_key | 1); }

/* Whether small_sort.cu takes the batch. It needs every key, plus 1, to fit in 32 bits. */
inline bool is_small_batch(int64_t num_ids, uint64_t ignored_key) {
    return num_ids == 0 || (num_ids <= small_sort_ids && ignored_key < UINT32_MAX);
}

/* The most tasks that a batch can have: one per hot row, and one more per 256 chunks. */
inline int64_t most_fold_tasks(int64_t num_ids) {
    return num_ids / (TBE_CHUNK_TERMS + 1) + num_ids / TBE_CHUNK_TERMS / TBE_CHUNK_TERMS;
}

/* Where a hot row keeps a chunk's sum. In any 256 places of the sorted list, at most two such
 * chunks start: a later chunk of one row, and the first of the next. */
TBE_DEVICE int chunk_slot(int row_start, int chunk) {
    return 2 * (row_start / TBE_CHUNK_TERMS + chunk) + (chunk == 0);
}

TBE_DEVICE float *slot_sums(const workspace &space, int slot) {
    return space.chunk_sums + slot * space.slot_floats;
}

TBE_DEVICE uint64_t key_at(const workspace &space, int entry) {
    return space.wide_keys ? space.wide_keys[space.positions.current[entry]]
                           : space.keys.current[entry];
}

TBE_DEVICE int micro_batch_at(const workspace &space, int entry) {
    return space.has_micro_batches ? space.terms[space.positions.current[entry]].micro_batch : 0;
}

/* `key` is the entry's, and is not ignored_key. */
TBE_DEVICE run_id run_at(const workspace &space, int entry, uint64_t key) {
    return {key, micro_batch_at(space, entry)};
}

TBE_DEVICE bool is_in_run(const workspace &space, int entry, run_id run) {
    return key_at(space, entry) == run.key && micro_batch_at(space, entry) == run.micro_batch;
}

/* For a sparse gradient, by entry: how many rows start before it. The sort leaves this room. */
TBE_DEVICE unsigned *row_numbers(const workspace &space) { return space.keys.spare; }

/* Where a run ends, and whether its row goes on with another. */
struct run_mark {
    unsigned bits;

    static TBE_DEVICE run_mark of(int end, bool row_goes_on) {
        return {static_cast<unsigned>(end) << 1 | row_goes_on};
    }
    TBE_DEVICE int end() const { return static_cast<int>(bits >> 1); }
    TBE_DEVICE bool row_goes_on() const { return has_bit(bits, 0); }
};

/* For a fused call, in the same room: at each run's first entry. */
TBE_DEVICE run_mark *run_marks(const workspace &space) {
    static_assert(sizeof(run_mark) == sizeof *space.keys.spare);
    return reinterpret_cast<run_mark *>(space.keys.spare);
}

/* The first element of a long run's sum. No two such runs start within most_short_terms entries. */
TBE_DEVICE int64_t run_sum_start(const workspace &space, int first_entry) {
    return first_entry / most_short_terms * space.slot_floats;
}

/* What a mean divides this id's per-sample weight by. */
TBE_DEVICE float divisor_of(const id_use &use, const tbe_lookup &lookup, const workspace &space) {
    if (!space.used_ids || lookup.features[use.feature].pooling != TBE_POOL_MEAN) {
        return 1.0F;
    }
    return tbe_bag_divisor(TBE_POOL_MEAN, space.used_ids[use.bag]);
}

/* For sum, mean or no pooling. In max pooling it is 1. */
TBE_DEVICE float factor_of(const id_use &use, int64_t position, const tbe_lookup &lookup,
                           const workspace &space) {
    return tbe_sample_weight(&lookup, position) / divisor_of(use, lookup, space);
}

TBE_DEVICE bool is_maximum(const id_use &use, const tbe_lookup &lookup) {
    return lookup.features[use.feature].pooling == TBE_POOL_MAX;
}

TBE_DEVICE const tbe_table_desc &table_of(const id_use &use, const tbe_lookup &lookup) {
    return lookup.tables[lookup.features[use.feature].table];
}

} // namespace tbe_cuda

#endif
