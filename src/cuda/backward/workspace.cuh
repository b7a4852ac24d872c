/* What backward's kernels hand to each other, and where it lies in the caller's workspace. */
#ifndef TBE_CUDA_BACKWARD_WORKSPACE_CUH
#define TBE_CUDA_BACKWARD_WORKSPACE_CUH

#include "cuda/backward/sort.cuh"
#include "cuda/device/vectors.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

/* An id, with what its bag implies. */
struct alignas(16) id_use {
    int64_t upstream; /* the first element of its upstream row */
    int feature;      /* -1 where the id is ignored */
    int bag;
};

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
    /* These two are zeroed together before each call. */
    workspace_header *header;
    unsigned *ignored_ids; /* per bag, where the layout has a mean */
    size_t zeroed_bytes;

    /* A key is a row's number among the rows of all tables. Ignored ids get the number after the
     * last, and so sort to the end. */
    uint64_t ignored_key;
    id_use *uses;        /* by position */
    uint64_t *wide_keys; /* by position, only where keys pass 32 bits */
    double_buffer keys;
    double_buffer positions;
    sort_scratch scratch;

    float *chunk_sums;
    int64_t slot_floats;
    fold_task *fold_tasks;
};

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

/* For a sparse gradient, by entry: how many rows start before it. The sort leaves this room. */
TBE_DEVICE unsigned *row_numbers(const workspace &space) { return space.keys.spare; }

/* What a mean divides this id's per-sample weight by. */
TBE_DEVICE float divisor_of(const id_use &use, const tbe_lookup &lookup, const workspace &space) {
    if (!space.ignored_ids || lookup.features[use.feature].pooling != TBE_POOL_MEAN) {
        return 1.0F;
    }
    const int64_t length = tbe_bag_start(&lookup, use.bag + 1) - tbe_bag_start(&lookup, use.bag);
    return tbe_bag_divisor(TBE_POOL_MEAN, length - space.ignored_ids[use.bag]);
}

TBE_DEVICE const tbe_table_desc &table_of(const id_use &use, const tbe_lookup &lookup) {
    return lookup.tables[lookup.features[use.feature].table];
}

} // namespace tbe_cuda

#endif
