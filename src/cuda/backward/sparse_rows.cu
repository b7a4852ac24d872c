/* Lists the rows of a sparse gradient, from the sorted list. A row's number is the count of rows
 * that start before it: each block counts those in its span of the list, and then numbers them from
 * the total of the earlier spans. No count reaches the host. */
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
    int64_t span; /* entries per block */
};

struct block_sum {
    int64_t before; /* over the threads below this one */
    int64_t total;
};

/* Every thread of the block calls it. */
TBE_DEVICE block_sum sum_over_block(int64_t value) {
    __shared__ int64_t warp_totals[block_threads / warp_lanes];
    block_sum sum = {0, value};
    TBE_UNROLL
    for (int apart = 1; apart < warp_lanes; apart *= 2) {
        const int64_t other = __shfl_xor_sync(whole_warp, sum.total, apart);
        sum.before += (static_cast<int>(threadIdx.x) & apart) != 0 ? other : 0;
        sum.total += other;
    }
    const unsigned own_warp = threadIdx.x / warp_lanes;
    __syncthreads(); /* an earlier answer has been read */
    if (threadIdx.x % warp_lanes == 0) {
        warp_totals[own_warp] = sum.total;
    }
    __syncthreads();
    sum.total = 0;
    TBE_UNROLL
    for (unsigned warp = 0; warp < block_threads / warp_lanes; warp++) {
        sum.before += warp < own_warp ? warp_totals[warp] : 0;
        sum.total += warp_totals[warp];
    }
    return sum;
}

/* The block's threads share value(0) to value(count - 1), and all get their total. */
template <class Value> TBE_DEVICE int64_t add_up(int64_t count, Value value) {
    int64_t own = 0;
    for (int64_t i = threadIdx.x; i < count; i += block_threads) {
        own += value(i);
    }
    return sum_over_block(own).total;
}

/* The same, and it calls put(i, the sum of value(j) for j < i). */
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
    const auto entry = static_cast<int>(index);
    const uint64_t key = key_at(job.space, entry);
    return key != job.space.ignored_key && (entry == 0 || key_at(job.space, entry - 1) != key);
}

/* The sort has finished with its spare positions, as it has with row_numbers(). */
TBE_DEVICE unsigned *span_counts(const workspace &space) { return space.positions.spare; }

TBE_DEVICE int64_t span_start(const numbering_job &job) { return blockIdx.x * job.span; }

TBE_DEVICE int64_t span_size(const numbering_job &job) {
    return tbe_min(job.lookup.num_ids - span_start(job), job.span);
}

__global__ void __launch_bounds__(block_threads)
    count_rows(const __grid_constant__ numbering_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    const int64_t rows =
        add_up(span_size(job), [&](int64_t i) { return starts_row(job, span_start(job) + i); });
    if (threadIdx.x == 0) {
        span_counts(job.space)[blockIdx.x] = static_cast<unsigned>(rows);
    }
}

TBE_DEVICE void number_entry(const numbering_job &job, int64_t entry, int64_t number) {
    const workspace &space = job.space;
    row_numbers(space)[entry] = static_cast<unsigned>(number);
    if (starts_row(job, entry)) {
        const tbe_table_desc &table =
            table_of(space.uses[space.positions.current[entry]], job.lookup);
        job.rows[number] =
            static_cast<int64_t>(key_at(space, static_cast<int>(entry))) - table.first_row;
    }
}

__global__ void __launch_bounds__(block_threads)
    number_rows(const __grid_constant__ numbering_job job) {
    if (job.space.header->has_failed) {
        return;
    }
    const int64_t earlier =
        add_up(blockIdx.x, [&](int64_t block) { return span_counts(job.space)[block]; });
    const int64_t start = span_start(job);
    const int64_t own = scan(
        span_size(job), [&](int64_t i) { return starts_row(job, start + i); },
        [&](int64_t i, int64_t before) { number_entry(job, start + i, earlier + before); });
    if (blockIdx.x + 1 == gridDim.x && threadIdx.x == 0) {
        job.space.header->num_rows = static_cast<unsigned>(earlier + own);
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
    /* No more spans than fill the GPU, as each block adds up all the earlier ones' counts. */
    const int64_t span =
        tbe_ceil_div(lookup.num_ids, call.layout->resident->filling_threads) * block_threads;
    const numbering_job job = {lookup_on_device(*call.layout, lookup),
                               space,
                               static_cast<tbe_sparse_start *>(sparse.starts.data),
                               static_cast<int64_t *>(sparse.rows.data),
                               call.layout->num_tables,
                               span};
    if (lookup.num_ids > 0) {
        const int64_t threads = tbe_ceil_div(lookup.num_ids, span) * block_threads;
        TBE_TRY(launch(count_rows, threads, call, job));
        TBE_TRY(launch(number_rows, threads, call, job));
    }
    return launch(place_tables, 1, call, job);
}

} // namespace tbe_cuda
