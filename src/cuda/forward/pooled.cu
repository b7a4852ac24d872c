/* Sum and mean. A thread owns 16 bytes of every row that a run of bags names, and its neighbours
 * own the rest. They all read the same ids, which the cache broadcasts, so none waits for another.
 */
#include "cuda/device/blocks.cuh"
#include "cuda/device/faults.cuh"
#include "cuda/operations.cuh"

namespace tbe_cuda {
namespace {

template <class Blocks> struct pooling_job {
    tbe_lookup lookup;
    fault_policy policy;
    const char *weights;
    char *output;
    tbe_dtype output_dtype;
    int bags_per_run;
    Blocks blocks;
};

/* The levels above a chunk: 256^4 terms are more than a batch can hold. */
constexpr int upper_levels = 3;

/* Adds the sum of chunk `index` of `count` to the levels above it, and after the last chunk leaves
 * the bag's sum in `sum`. The levels lie in local memory, which only a long bag ever touches. */
template <int Count>
TBE_DEVICE void fold_chunk(floats<Count> &sum, floats<Count> *levels, unsigned index,
                           unsigned count) {
    TBE_KEEP_LOOP
    for (; count > 1; levels++) {
        const bool is_first = index % TBE_CHUNK_TERMS == 0;
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            sum.at[i] += is_first ? 0.0F : levels->at[i];
        }
        if (index + 1 < count && (index + 1) % TBE_CHUNK_TERMS != 0) {
            *levels = sum;
            return;
        }
        index /= TBE_CHUNK_TERMS;
        count = (count + TBE_CHUNK_TERMS - 1) / TBE_CHUNK_TERMS;
    }
}

/* Walks a run's bags chunk by chunk, and checks each offset before it is used. */
class chunk_cursor {
  public:
    TBE_DEVICE chunk_cursor(const tbe_lookup &lookup, int first_bag, int end_bag)
        : lookup_(lookup), bag_(first_bag), end_bag_(end_bag) {}

    /* These three return false at a bad offset. */
    TBE_DEVICE bool start() {
        const int64_t begin = tbe_bag_start(&lookup_, bag_);
        const int64_t end = tbe_bag_start(&lookup_, end_bag_);
        bag_end_ = static_cast<unsigned>(begin);
        run_end_ = static_cast<unsigned>(end);
        return enter_bag() && begin >= 0 && tbe_is_valid_offset(begin, end, lookup_.num_ids);
    }

    TBE_DEVICE bool next_bag() {
        bag_++;
        return enter_bag();
    }

    /* It checks one later offset too, or offsets that jump to and fro could send every thread of
     * the grid through all the ids. */
    TBE_DEVICE bool next_chunk() {
        chunk_end_ = min(chunk_end_ + TBE_CHUNK_TERMS, bag_end_);
        const int64_t later = tbe_min(bag_ + 1 + static_cast<int64_t>(chunk()), lookup_.num_bags);
        return tbe_bag_start(&lookup_, later) >= bag_end_;
    }

    TBE_DEVICE unsigned bag_begin() const { return bag_begin_; }
    TBE_DEVICE unsigned chunk_end() const { return chunk_end_; }
    TBE_DEVICE unsigned run_end() const { return run_end_; }
    TBE_DEVICE bool is_last_chunk() const { return chunk_end_ == bag_end_; }
    TBE_DEVICE bool is_last_bag() const { return bag_ + 1 == end_bag_; }
    TBE_DEVICE bool bag_is_long() const { return bag_end_ - bag_begin_ > TBE_CHUNK_TERMS; }

    /* Of a bag that is not empty. */
    TBE_DEVICE unsigned chunk() const { return (chunk_end_ - 1 - bag_begin_) / TBE_CHUNK_TERMS; }
    TBE_DEVICE unsigned chunks() const { return (bag_end_ - 1 - bag_begin_) / TBE_CHUNK_TERMS + 1; }

  private:
    TBE_DEVICE bool enter_bag() {
        const int64_t end = tbe_bag_start(&lookup_, bag_ + 1);
        bag_begin_ = bag_end_;
        bag_end_ = static_cast<unsigned>(end);
        chunk_end_ = min(bag_begin_ + TBE_CHUNK_TERMS, bag_end_);
        return tbe_is_valid_offset(bag_begin_, end, run_end_);
    }

    const tbe_lookup &lookup_;
    int bag_;
    int end_bag_;
    unsigned bag_begin_ = 0;
    unsigned bag_end_ = 0;
    unsigned chunk_end_ = 0;
    unsigned run_end_ = 0;
};

/* One lane's loads. They run through a whole run and ignore where its bags end, so short bags keep
 * as many in flight as long ones. */
class row_stream {
  public:
    uint4 rows[forward_loads];
    float weights[forward_loads];
    unsigned used = 0; /* a bit per row that was loaded */
    unsigned bad_ids = 0;

    TBE_DEVICE row_stream(const tbe_lookup &lookup, const tbe_table_desc &table,
                          const char *lane_start, int bytes)
        : lookup_(lookup), table_(table), lane_start_(lane_start), bytes_(bytes) {}

    TBE_DEVICE void load_ids(unsigned first, unsigned end) {
        if (lookup_.ids.is_64bit) {
            load_ids({lookup_.ids.data, true}, first, end);
        } else {
            load_ids({lookup_.ids.data, false}, first, end);
        }
    }

    /* The next ids follow the rows at once, and so arrive while those are summed. */
    TBE_DEVICE void load_rows(unsigned first, unsigned end) {
        const char *sources[forward_loads];
        used = 0;
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            const tbe_id_kind kind =
                first + i < end ? tbe_classify_id(&table_, ids_[i]) : TBE_ID_PADDING;
            used |= static_cast<unsigned>(kind == TBE_ID_USED) << i;
            bad_ids += kind == TBE_ID_BAD;
            sources[i] = lane_start_ + tbe_row_byte(&table_, kind == TBE_ID_USED ? ids_[i] : 0);
        }
        load_vectors(sources, used, bytes_, rows);
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            weights[i] = has_bit(used, i)
                             ? tbe_sample_weight(&lookup_, static_cast<int64_t>(first) + i)
                             : 0.0F;
        }
        load_ids(first + forward_loads, end);
    }

  private:
    TBE_DEVICE void load_ids(tbe_indices ids, unsigned first, unsigned end) {
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            ids_[i] = first + i < end ? tbe_index_at(ids, static_cast<int64_t>(first) + i) : 0;
        }
    }

    const tbe_lookup &lookup_;
    const tbe_table_desc table_;
    const char *lane_start_; /* the weights, plus the lane's bytes into a row */
    int bytes_;
    int64_t ids_[forward_loads];
};

/* Where a lane's finished sums go, bag after bag. */
struct bag_writer {
    char *target;
    int64_t step_bytes;
    tbe_dtype dtype;
    tbe_pooling pooling;
    int columns;

    template <int Count> TBE_DEVICE void write(floats<Count> sum, unsigned used_ids) {
        const float divisor = tbe_bag_divisor(pooling, used_ids);
        if (divisor != 1.0F) {
            TBE_UNROLL
            for (int i = 0; i < Count; i++) {
                sum.at[i] /= divisor;
            }
        }
        store_floats(target, dtype, columns, sum);
        target += step_bytes;
    }
};

/* Returns false at a bad offset. */
template <tbe_dtype Type>
TBE_DEVICE bool pool_run(chunk_cursor cursor, row_stream &stream, bag_writer writer) {
    if (!cursor.start()) {
        return false;
    }
    floats<lane_columns(Type)> sum = {};
    floats<lane_columns(Type)> levels[upper_levels];
    unsigned used_ids = 0;
    unsigned first = cursor.bag_begin();
    stream.load_ids(first, cursor.run_end());
    stream.load_rows(first, cursor.run_end());
    while (true) {
        const unsigned in_chunk =
            min(cursor.chunk_end() - first, static_cast<unsigned>(forward_loads));
        const unsigned taken = stream.used & ((1U << in_chunk) - 1);
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            if (has_bit(taken, i)) {
                add_term<Type>(sum, stream.weights[i], stream.rows[i]);
            }
        }
        stream.used &= ~taken;
        used_ids += __popc(taken);
        if (cursor.chunk_end() - first > forward_loads) {
            first += forward_loads;
            stream.load_rows(first, cursor.run_end());
            continue;
        }
        if (cursor.bag_is_long()) {
            fold_chunk(sum, levels, cursor.chunk(), cursor.chunks());
        }
        const bool bag_is_done = cursor.is_last_chunk();
        if (bag_is_done) {
            writer.write(sum, used_ids);
            used_ids = 0;
        }
        if (bag_is_done && cursor.is_last_bag()) {
            return true;
        }
        if (!(bag_is_done ? cursor.next_bag() : cursor.next_chunk())) {
            return false;
        }
        sum = {};
    }
}

template <tbe_dtype Type, class Blocks>
TBE_DEVICE findings pool_lane(const pooling_job<Blocks> &job, int64_t thread) {
    const int k = job.blocks.of_thread(thread);
    const tbe_block block = job.blocks.at(job.lookup, k);
    const int64_t lanes = row_lanes(block.table->width, Type);
    const int64_t in_block = thread - job.blocks.first_thread(k);
    const int64_t run = in_block / lanes;
    const int64_t lane = in_block - run * lanes;
    const int64_t column = lane * lane_columns(Type);
    const auto columns = static_cast<int>(tbe_min(block.table->width - column, lane_columns(Type)));
    const int64_t first_bag = block.first_bag + run * job.bags_per_run;
    const int64_t end_bag = tbe_min(first_bag + job.bags_per_run, block.end_bag);
    const int64_t element_bytes = tbe_dtype_bytes(job.output_dtype);

    row_stream stream(job.lookup, *block.table, job.weights + lane * vector_bytes,
                      bytes_of(columns, Type));
    const bool offsets_are_valid = pool_run<Type>(
        chunk_cursor(job.lookup, static_cast<int>(first_bag), static_cast<int>(end_bag)), stream,
        {job.output + (tbe_bag_output(&block, first_bag) + column) * element_bytes,
         block.output_step * element_bytes, job.output_dtype, block.pooling, columns});
    return {lane == 0 ? stream.bad_ids : 0, !offsets_are_valid};
}

template <tbe_dtype Type, class Blocks>
__global__ void __launch_bounds__(block_threads)
    pool_bags(const __grid_constant__ pooling_job<Blocks> job) {
    findings found;
    if (thread_index() < job.blocks.threads) {
        found = pool_lane<Type>(job, thread_index());
    } else if (job.lookup.num_bags == 0) {
        check_offsets(job.lookup, 0, 0, found);
    }
    settle(found, job.policy, job.lookup, job.blocks);
}

/* Enough short bags to fill a lane's loads, as long as that leaves enough threads to fill the GPU.
 */
int choose_bags_per_run(const tbe_layout &layout, const tbe_lookup &lookup) {
    const int64_t threads = lookup.num_bags * (layout.resident->total_lanes / layout.num_features);
    const int64_t to_fill_loads = forward_loads * lookup.num_bags / tbe_max(lookup.num_ids, 1);
    const int64_t affordable = threads / layout.resident->filling_threads;
    return static_cast<int>(tbe_max(tbe_min(tbe_min(to_fill_loads, affordable), forward_loads), 1));
}

} // namespace

tbe_status pooled_forward(const tbe_call &call, const tbe_lookup &lookup, const char *weights,
                          const tbe_matrix &output) {
    const tbe_layout &layout = *call.layout;
    const int bags_per_run = choose_bags_per_run(layout, lookup);
    return for_each_launch(layout, lookup, bags_per_run, [&](const auto &blocks) {
        using blocks_type = std::decay_t<decltype(blocks)>;
        const pooling_job<blocks_type> job = {lookup_on_device(layout, lookup),
                                              {call.record, nullptr, call.skip_bad_ids},
                                              weights,
                                              static_cast<char *>(output.data),
                                              output.dtype,
                                              bags_per_run,
                                              blocks};
        return with_dtype(layout.dtype, [&](auto type) {
            return launch(pool_bags<decltype(type)::value, blocks_type>, job.blocks.threads, call,
                          job);
        });
    });
}

} // namespace tbe_cuda
