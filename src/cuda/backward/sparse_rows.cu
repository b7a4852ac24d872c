/* Lists the rows of a sparse gradient, from the sorted list. A row's number is the count of rows
 * that start before it: blocks count their tiles, one block adds up, and the tiles then go on from
 * their totals. No count reaches the host. */
#include "cuda/backward/steps.cuh"
#include "cuda/device/search.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

struct numbering_job {
    tbe_lookup lookup;
    workspace space;
    tbe_sparse_start *starts;
    int64_t *rows;
    int64_t num_tables;
    int64_t num_tiles;
};

struct block_sum {
    int64_t before; /* over the threads below this one */
    int64_t total;
};

/* Every thread of the block calls it. */
TBE_DEVICE block_sum sum_over_block(int64_t value) {
    __shared__ int64_t sums[block_threads];
    __syncthreads(); /* an earlier answer has been read */
    sums[threadIdx.x] = value;
    __syncthreads();
    for (unsigned apart = 1; apart < block_threads; apart *= 2) {
        const int64_t lower = threadIdx.x >= apart ? sums[threadIdx.x - apart] : 0;
        __syncthreads();
        sums[threadIdx.x] += lower;
        __syncthreads();
    }
    return {sums[threadIdx.x] - value, sums[block_threads - 1]};
}

/* For a grid of one block: calls put(i, the sum of value(j) for j < i), and returns the total. */
template <class Value, class Put> TBE_DEVICE int64_t scan(int64_t count, Value value, Put put) {
    int64_t total = 0;
    for (int64_t first = 0; first < count; first += block_threads) {
        const int64_t i = first + threadIdx.x;
        const block_sum sum = sum_over_block(i < count ? value(i) : 0);
        if (i < count) {
            put(i, total + sum.before);
        }
        total += sum.total;
    }
    return total;
}

TBE_DEVICE bool starts_row(const numbering_job &job, int64_t index) {
    if (index >= job.lookup.num_ids) {
        return false;
    }
    const auto entry = static_cast<int>(index);
    const uint64_t key = key_at(job.space, entry);
    return key != job.space.ignored_key && (entry == 0 || key_at(job.space, entry - 1) != key);
}

/* The sort has finished with its spare positions, as it has with row_numbers(). */
TBE_DEVICE unsigned *tile_counts(const workspace &space) { return space.positions.spare; }

__global__ void __launch_bounds__(block_threads)
    count_rows(const __grid_constant__ numbering_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    const block_sum sum = sum_over_block(starts_row(job, thread_index()));
    if (threadIdx.x == 0) {
        tile_counts(job.space)[blockIdx.x] = static_cast<unsigned>(sum.total);
    }
}

__global__ void __launch_bounds__(block_threads)
    add_up_tiles(const __grid_constant__ numbering_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    unsigned *counts = tile_counts(job.space);
    const int64_t total = scan(
        job.num_tiles, [&](int64_t tile) { return counts[tile]; },
        [&](int64_t tile, int64_t before) { counts[tile] = static_cast<unsigned>(before); });
    if (threadIdx.x == 0) {
        job.space.header->num_rows = static_cast<unsigned>(total);
    }
}

__global__ void __launch_bounds__(block_threads)
    number_rows(const __grid_constant__ numbering_job job) {
    const workspace &space = job.space;
    if (space.header->has_failed) {
        return;
    }
    const int64_t entry = thread_index();
    const bool is_start = starts_row(job, entry);
    const int64_t number = tile_counts(space)[blockIdx.x] + sum_over_block(is_start).before;
    if (entry < job.lookup.num_ids) {
        row_numbers(space)[entry] = static_cast<unsigned>(number);
    }
    if (is_start) {
        const tbe_table_desc &table =
            table_of(space.uses[space.positions.current[entry]], job.lookup);
        job.rows[number] =
            static_cast<int64_t>(key_at(space, static_cast<int>(entry))) - table.first_row;
    }
}

/* The number of rows in the tables before this one. */
TBE_DEVICE int64_t rows_before(const numbering_job &job, int64_t table) {
    const workspace &space = job.space;
    if (table == job.num_tables) {
        return space.header->num_rows;
    }
    const auto first_key = static_cast<uint64_t>(job.lookup.tables[table].first_row);
    const auto count = static_cast<int>(job.lookup.num_ids);
    const int entry = last_where(0, count, [&](int i) { return key_at(space, i) < first_key; });
    if (count == 0 || key_at(space, entry) >= first_key) {
        return 0;
    }
    return entry + 1 < count ? row_numbers(space)[entry + 1] : space.header->num_rows;
}

__global__ void __launch_bounds__(block_threads)
    place_tables(const __grid_constant__ numbering_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    for (int64_t t = threadIdx.x; t <= job.num_tables; t += block_threads) {
        job.starts[t].row = rows_before(job, t);
    }
    __syncthreads();
    const int64_t total = scan(
        job.num_tables,
        [&](int64_t t) {
            return (job.starts[t + 1].row - job.starts[t].row) * job.lookup.tables[t].width;
        },
        [&](int64_t t, int64_t before) { job.starts[t].value = before; });
    if (threadIdx.x == 0) {
        job.starts[job.num_tables].value = total;
    }
}

} // namespace

tbe_status list_sparse_rows(const tbe_call &call, const tbe_lookup &lookup, const workspace &space,
                            const tbe_sparse_gradient &sparse) {
    const numbering_job job = {lookup_on_device(*call.layout, lookup),
                               space,
                               static_cast<tbe_sparse_start *>(sparse.starts.data),
                               static_cast<int64_t *>(sparse.rows.data),
                               call.layout->num_tables,
                               tbe_ceil_div(lookup.num_ids, block_threads)};
    if (lookup.num_ids > 0) {
        TBE_TRY(launch(count_rows, lookup.num_ids, call, job));
        TBE_TRY(launch(add_up_tiles, 1, call, job));
        TBE_TRY(launch(number_rows, lookup.num_ids, call, job));
    }
    return launch(place_tables, 1, call, job);
}

} // namespace tbe_cuda
