/* Sums the sorted list chunk by chunk. A block takes an equal tile of the list and owns the chunks
 * that start there, so a hot row's chunks fall to many blocks. It first lists its chunks and their
 * terms in shared memory, a thread to an entry, and then shares the chunks among lane groups. */
#include "cuda/backward/steps.cuh"
#include "cuda/device/search.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

struct summing_job {
    tbe_lookup lookup;
    workspace space;
    row_sink sink;
    const char *upstream;
    int group_lanes; /* the most that a lane group gets */
    unsigned slices; /* blocks per tile, each with its share of the columns */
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

struct tile_plan {
    int64_t upstream[most_terms];
    float weights[most_terms];
    chunk chunks[block_threads]; /* in any order */
    int num_chunks;
    int num_terms;
    int widest;
};

TBE_DEVICE uint64_t key_at(const workspace &space, int entry) {
    return space.wide_keys ? space.wide_keys[space.positions.current[entry]]
                           : space.keys.current[entry];
}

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

TBE_DEVICE id_use stage_term(const summing_job &job, int tile_start, int term, tile_plan &plan) {
    const unsigned position = job.space.positions.current[tile_start + term];
    const id_use use = job.space.uses[position];
    plan.upstream[term] = use.upstream;
    plan.weights[term] =
        tbe_sample_weight(&job.lookup, position) / divisor_of(use, job.lookup, job.space);
    return use;
}

TBE_DEVICE void plan_entry(const summing_job &job, int tile_start, int term, bool is_first_slice,
                           tile_plan &plan) {
    const workspace &space = job.space;
    const int entry = tile_start + term;
    const uint64_t key = key_at(space, entry);
    if (key == space.ignored_key) {
        return;
    }
    const id_use use = stage_term(job, tile_start, term, plan);
    const int row_start = row_start_of_chunk(space, entry, key);
    if (row_start < 0 || (!job.upstream && row_start != entry)) {
        return;
    }
    const tbe_table_desc &table = table_of(use, job.lookup);
    chunk planned = {tbe_row_gradient(&table, static_cast<int64_t>(key) - table.first_row),
                     static_cast<int>(table.width), -1, term, term};
    if (job.upstream) {
        const auto num_ids = static_cast<int>(job.lookup.num_ids);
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
    plan.chunks[atomicAdd(&plan.num_chunks, 1)] = planned;
    atomicMax(&plan.num_terms, planned.end_term);
    atomicMax(&plan.widest, planned.width);
}

TBE_DEVICE void plan_tile(const summing_job &job, int tile_start, bool is_first_slice,
                          tile_plan &plan) {
    const auto thread = static_cast<int>(threadIdx.x);
    if (thread == 0) {
        plan.num_chunks = plan.num_terms = plan.widest = 0;
    }
    __syncthreads();
    if (thread < job.lookup.num_ids - tile_start) {
        plan_entry(job, tile_start, thread, is_first_slice, plan);
    }
    __syncthreads();
    for (int term = block_threads + thread; term < plan.num_terms; term += block_threads) {
        stage_term(job, tile_start, term, plan);
    }
    __syncthreads();
}

/* Adds the terms from `first` up to `end`, at most `Loads` of them. */
template <tbe_dtype Type, int Loads>
TBE_DEVICE void add_terms(floats<lane_columns(Type)> &sum, const tile_plan &plan, int first,
                          int end, const char *lane_start, int bytes) {
    const char *sources[Loads];
    TBE_UNROLL
    for (int i = 0; i < Loads; i++) {
        sources[i] = lane_start + plan.upstream[min(first + i, end - 1)] * tbe_dtype_bytes(Type);
    }
    const unsigned wanted = (1U << min(end - first, Loads)) - 1;
    uint4 rows[Loads];
    load_vectors(sources, wanted, bytes, rows);
    TBE_UNROLL
    for (int i = 0; i < Loads; i++) {
        if (has_bit(wanted, i)) {
            add_term<Type>(sum, plan.weights[first + i], rows[i]);
        }
    }
}

template <tbe_dtype Type>
TBE_DEVICE void sum_lane(const summing_job &job, const tile_plan &plan, const chunk &own,
                         int64_t column) {
    constexpr int count = lane_columns(Type);
    const auto columns = static_cast<int>(tbe_min(own.width - column, count));
    const row_sink sink =
        own.slot < 0
            ? job.sink
            : row_sink{reinterpret_cast<char *>(slot_sums(job.space, own.slot)), TBE_FP32, false};
    const int64_t element = (own.slot < 0 ? own.gradient : 0) + column;
    const packed old = sink.load_old<count>(element, columns);
    floats<count> sum = {};
    TBE_KEEP_LOOP
    for (int term = own.first_term; term < own.end_term; term += backward_loads) {
        const char *lane_start = job.upstream + column * tbe_dtype_bytes(Type);
        if (own.end_term - term == 1) {
            add_terms<Type, 1>(sum, plan, term, own.end_term, lane_start, bytes_of(columns, Type));
        } else {
            add_terms<Type, backward_loads>(sum, plan, term, own.end_term, lane_start,
                                            bytes_of(columns, Type));
        }
    }
    sink.store(element, columns, sum, old);
}

/* `Type` is the upstream gradient's. */
template <tbe_dtype Type>
__global__ void __launch_bounds__(block_threads) sum_tile(const __grid_constant__ summing_job job) {
    __shared__ tile_plan plan;
    if (job.space.header->has_failed) {
        return;
    }
    const unsigned slice = blockIdx.x % job.slices;
    plan_tile(job, static_cast<int>(blockIdx.x / job.slices) * block_threads, slice == 0, plan);
    if (plan.num_chunks == 0) {
        return;
    }
    /* The list is in table order, so nearly every tile has one width and its groups fit exactly. */
    const auto lanes = static_cast<int>(tbe_min(row_lanes(plan.widest, Type), job.group_lanes));
    const int groups = block_threads / lanes;
    const int group = static_cast<int>(threadIdx.x) / lanes;
    const int64_t first_lane =
        static_cast<int64_t>(slice) * lanes + static_cast<int>(threadIdx.x) % lanes;
    const int64_t step = static_cast<int64_t>(job.slices) * lanes * lane_columns(Type);
    for (int k = group; k < plan.num_chunks && group < groups; k += groups) {
        const chunk own = plan.chunks[k];
        for (int64_t column = first_lane * lane_columns(Type); column < own.width; column += step) {
            sum_lane<Type>(job, plan, own, column);
        }
    }
}

} // namespace

tbe_status sum_chunks(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                      const tbe_matrix &upstream, const row_sink &sink) {
    const tbe_resident &resident = *call.layout->resident;
    const int64_t tile_threads = tbe_ceil_div(lookup.num_ids, block_threads) * block_threads;
    /* Where the tiles are too few to fill the GPU, several blocks split a tile's wide rows. */
    const int64_t slices = tbe_max(tbe_min(resident.filling_threads / tile_threads,
                                           row_lanes(resident.widest, upstream.dtype) / 32),
                                   1);
    const summing_job job = {lookup_on_device(*call.layout, lookup),
                             space,
                             sink,
                             static_cast<const char *>(upstream.data),
                             slices > 1 ? 32 : block_threads,
                             static_cast<unsigned>(slices)};
    return with_dtype(upstream.dtype, [&](auto type) {
        return launch(sum_tile<decltype(type)::value>, tile_threads * slices, call, job);
    });
}

} // namespace tbe_cuda
