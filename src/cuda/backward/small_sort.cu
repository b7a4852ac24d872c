/* The sort of a small batch, in two launches. Blocks sort tiles of consecutive ids, and every entry
 * then finds its place by counting the lower keys in the other tiles. Ids arrive grouped by
 * feature, so most of those tiles lie wholly below or above it, and only its own table's need a
 * search. */
#include <utility>

#include "cuda/backward/steps.cuh"
#include "cuda/host/launch.cuh"

namespace tbe_cuda {
namespace {

constexpr int tile_ids = 1024;
constexpr int most_tiles = small_sort_ids / tile_ids + 1;

/* A binary search for the number of sorted keys below a bound. */
struct search {
    const unsigned *keys;
    int size;
    unsigned bound;
    int below = 0;
};

/* Runs them in step, so that their loads overlap. `span` is a power of two, and no size is more. */
template <int Count> TBE_DEVICE void run_searches(search (&searches)[Count], int span) {
    TBE_KEEP_LOOP
    for (int step = span; step > 0; step /= 2) {
        unsigned keys[Count];
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            const search &s = searches[i];
            keys[i] = s.below + step <= s.size ? s.keys[s.below + step - 1] : ~0U;
        }
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            searches[i].below += keys[i] < searches[i].bound ? step : 0;
        }
    }
}

/* An equal key goes first if it came first, which keeps the sort stable. */
TBE_DEVICE unsigned bound_for(unsigned key, bool other_came_first) {
    return key + other_came_first;
}

struct sorting_job {
    workspace space;
    int num_ids;
    int tiles;
    clearing gradient;

    TBE_DEVICE int tile_size(int tile) const { return min(num_ids - tile * tile_ids, tile_ids); }
};

/* A merge sort in which a thread keeps its entries, and only works out where they move. Each
 * level merges pairs of sorted runs. An entry's new place is the pair's start, plus its index in
 * its own run, plus the keys below it in the partner run. */
TBE_DEVICE void sort_tile(const sorting_job &job, int tile) {
    constexpr int count = tile_ids / block_threads;
    __shared__ unsigned merged[tile_ids];
    const workspace &space = job.space;
    const int start = tile * tile_ids;
    const int size = job.tile_size(tile);
    const auto origin = [](int i) { return i * block_threads + static_cast<int>(threadIdx.x); };
    unsigned keys[count];
    int places[count];
    TBE_UNROLL
    for (int i = 0; i < count; i++) {
        places[i] = origin(i);
        keys[i] = origin(i) < size ? space.keys.current[start + origin(i)] : 0;
    }
    for (int run = 1; run < size; run *= 2) {
        search partners[count];
        TBE_UNROLL
        for (int i = 0; i < count; i++) {
            const int partner = (places[i] ^ run) & -run; /* where that run starts */
            merged[places[i]] = keys[i];
            partners[i] = {merged + partner, origin(i) < size ? min(size - partner, run) : 0,
                           bound_for(keys[i], partner < places[i])};
        }
        __syncthreads();
        run_searches(partners, run);
        TBE_UNROLL
        for (int i = 0; i < count; i++) {
            places[i] = origin(i) < size ? (places[i] & ~run) + partners[i].below : places[i];
        }
        __syncthreads();
    }
    TBE_UNROLL
    for (int i = 0; i < count; i++) {
        if (origin(i) < size) {
            space.keys.current[start + places[i]] = keys[i];
            space.positions.current[start + places[i]] = static_cast<unsigned>(start + origin(i));
            /* The merge moves no ignored id, and leaves this in the places after all the others. */
            space.keys.spare[start + origin(i)] = static_cast<unsigned>(space.ignored_key);
        }
    }
}

/* The tiles leave most of the GPU idle, so the rest of the grid clears the gradient meanwhile. */
__global__ void __launch_bounds__(block_threads)
    sort_tiles(const __grid_constant__ sorting_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    if (blockIdx.x < static_cast<unsigned>(job.tiles)) {
        sort_tile(job, static_cast<int>(blockIdx.x));
    } else {
        job.gradient.clear_part(blockIdx.x - static_cast<unsigned>(job.tiles));
    }
}

/* How the other tiles stand to a block's range of keys. */
struct other_tiles {
    unsigned highest_key;
    int keys_below; /* in the tiles that have no key in the range */
    int num_overlapping;
    int overlapping[most_tiles];
};

TBE_DEVICE search search_in(const sorting_job &job, int tile, int own_tile, unsigned key) {
    return {job.space.keys.current + int64_t{tile} * tile_ids, job.tile_size(tile),
            bound_for(key, tile < own_tile)};
}

TBE_DEVICE void compare_tiles(const sorting_job &job, int own_tile, unsigned lowest_key,
                              other_tiles &others) {
    for (auto tile = static_cast<int>(threadIdx.x); tile < job.tiles; tile += block_threads) {
        if (tile == own_tile) {
            continue;
        }
        search ends[] = {search_in(job, tile, own_tile, lowest_key),
                         search_in(job, tile, own_tile, others.highest_key)};
        run_searches(ends, tile_ids);
        if (ends[0].below == ends[1].below) {
            atomicAdd(&others.keys_below, ends[0].below);
        } else {
            others.overlapping[atomicAdd(&others.num_overlapping, 1)] = tile;
        }
    }
}

TBE_DEVICE int count_keys_below(const sorting_job &job, const other_tiles &others, int own_tile,
                                unsigned key) {
    constexpr int at_once = 4;
    int below = others.keys_below;
    TBE_KEEP_LOOP
    for (int first = 0; first < others.num_overlapping; first += at_once) {
        search searches[at_once] = {};
        TBE_UNROLL
        for (int i = 0; i < at_once; i++) {
            if (first + i < others.num_overlapping) {
                searches[i] = search_in(job, others.overlapping[first + i], own_tile, key);
            }
        }
        run_searches(searches, tile_ids);
        TBE_UNROLL
        for (const search &done : searches) {
            below += done.below;
        }
    }
    return below;
}

/* A thread to an entry. A block's entries are neighbours in one sorted tile. */
__global__ void __launch_bounds__(block_threads)
    merge_tiles(const __grid_constant__ sorting_job job) {
    __shared__ other_tiles others;
    const workspace &space = job.space;
    const auto entry = static_cast<int>(thread_index());
    if (space.header->has_failed) {
        return;
    }
    const unsigned lowest_key = space.keys.current[entry - static_cast<int>(threadIdx.x)];
    if (lowest_key == space.ignored_key) {
        return;
    }
    const unsigned key = space.keys.current[min(entry, job.num_ids - 1)];
    const bool is_used = entry < job.num_ids && key != space.ignored_key;
    if (threadIdx.x == 0) {
        others.highest_key = others.keys_below = others.num_overlapping = 0;
    }
    __syncthreads();
    atomicMax(&others.highest_key, is_used ? key : 0);
    __syncthreads();
    compare_tiles(job, entry / tile_ids, lowest_key, others);
    __syncthreads();
    if (is_used) {
        const int place = entry % tile_ids + count_keys_below(job, others, entry / tile_ids, key);
        space.keys.spare[place] = key;
        space.positions.spare[place] = space.positions.current[entry];
    }
}

} // namespace

tbe_status clear_and_sort_small_batch(const tbe_call &call, const tbe_lookup &lookup,
                                      workspace &space, const clearing &gradient) {
    const sorting_job job = {space, static_cast<int>(lookup.num_ids),
                             static_cast<int>(tbe_ceil_div(lookup.num_ids, tile_ids)), gradient};
    const int64_t blocks = job.tiles + gradient.thread_blocks();
    TBE_TRY(blocks > 0 ? launch(sort_tiles, blocks * block_threads, call, job) : TBE_OK);
    if (job.tiles <= 1) {
        return TBE_OK;
    }
    /* For the later steps. The job keeps its own copy, and so merges from the tiles into these. */
    std::swap(space.keys.current, space.keys.spare);
    std::swap(space.positions.current, space.positions.spare);
    return launch(merge_tiles, lookup.num_ids, call, job);
}

} // namespace tbe_cuda
