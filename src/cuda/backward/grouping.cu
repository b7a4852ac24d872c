/* Groups a batch's ids by row. A thread takes an id and searches for its bag, so that the work is
 * even whatever the bags' lengths. */
#include "cuda/backward/steps.cuh"
#include "cuda/device/blocks.cuh"
#include "cuda/device/faults.cuh"
#include "cuda/host/launch.cuh"
#include "cuda/host/resident.cuh"

namespace tbe_cuda {
namespace {

template <class Blocks> struct listing_job {
    tbe_lookup lookup;
    fault_policy policy;
    workspace space;
    Blocks blocks;
};

TBE_DEVICE void put_use(const workspace &space, int64_t position, id_use use, uint64_t key) {
    space.uses[position] = use;
    space.keys.current[position] = static_cast<unsigned>(key);
    space.positions.current[position] = static_cast<unsigned>(space.first_position + position);
    if (space.wide_keys) {
        space.wide_keys[position] = key;
    }
}

TBE_DEVICE void put_ignored(const workspace &space, int64_t position) {
    put_use(space, position, ignored_use(), space.ignored_key);
}

/* A bag's first id adds its length, and each ignored id takes 1 away. So most ids need no atomic.
 */
template <class Blocks>
TBE_DEVICE void count_for_mean(const listing_job<Blocks> &job, int block, int bag, int64_t position,
                               bool is_used) {
    int64_t change = is_used ? 0 : -1;
    if (position == job.blocks.bag_start(job.lookup, block, bag)) {
        /* The offset is unchecked, and must not overflow. */
        change += static_cast<unsigned>(job.blocks.bag_start(job.lookup, block, int64_t{bag} + 1)) -
                  position;
    }
    if (change != 0) {
        atomicAdd(&job.space.used_ids[bag], static_cast<unsigned>(change));
    }
}

template <class Blocks>
TBE_DEVICE tbe_id_kind list_id(const listing_job<Blocks> &job, int64_t position) {
    const tbe_lookup &lookup = job.lookup;
    const int64_t id = tbe_index_at(lookup.ids, position);
    const int bag = job.blocks.bag_holding(lookup, position);
    const int index = job.blocks.of_bag(lookup, bag);
    const tbe_block block = job.blocks.at(lookup, index);
    const tbe_id_kind kind = tbe_classify_id(block.table, id);
    if (kind == TBE_ID_USED) {
        const int64_t upstream = block.pooling == TBE_POOL_NONE ? tbe_id_output(&lookup, position)
                                                                : tbe_bag_output(&block, bag);
        /* An id with no gradient keeps its use, which its per-sample weight's gradient needs. */
        put_use(job.space, position, {upstream, static_cast<int>(block.feature), bag},
                block.table->trained_rows > 0 ? static_cast<uint64_t>(block.table->first_row + id)
                                              : job.space.ignored_key);
    } else {
        put_ignored(job.space, position);
    }
    if (block.pooling == TBE_POOL_MEAN) {
        count_for_mean(job, index, bag, position, kind == TBE_ID_USED);
    }
    return kind;
}

template <class Blocks>
__global__ void __launch_bounds__(block_threads)
    list_ids(const __grid_constant__ listing_job<Blocks> job) {
    const tbe_lookup &lookup = job.lookup;
    const int first_bag = job.blocks.first_bag();
    const int end_bag = job.blocks.end_bag;
    findings found;
    if (!job.blocks.has_lengths) {
        check_offsets(lookup, first_bag, end_bag, found);
    }

    /* The first and the last launch also take the ids before and after the offsets. */
    const int64_t begin = tbe_min(tbe_max(job.blocks.first_id(lookup, 0), 0), lookup.num_ids);
    const int64_t end = tbe_min(job.blocks.first_id(lookup, job.blocks.count), lookup.num_ids);
    const int64_t stop = end_bag == lookup.num_bags ? lookup.num_ids : end;
    for (int64_t position = (first_bag == 0 ? 0 : begin) + thread_index(); position < stop;
         position += thread_count()) {
        if (position < begin || position >= end) {
            put_ignored(job.space, position);
        } else {
            found.bad_ids += list_id(job, position) == TBE_ID_BAD;
        }
    }
    settle(found, job.policy, lookup, job.blocks);
}

struct rekeying_job {
    workspace space;
    int64_t count;
};

__global__ void __launch_bounds__(block_threads)
    take_high_words(const __grid_constant__ rekeying_job job) {
    const workspace &space = job.space;
    const int64_t i = thread_index();
    if (i < job.count && !space.header->has_failed) {
        space.keys.current[i] =
            static_cast<unsigned>(space.wide_keys[space.positions.current[i]] >> 32);
    }
}

} // namespace

tbe_status list_uses(const tbe_call &call, const tbe_lookup &lookup, const workspace &space) {
    const tbe_layout &layout = *call.layout;
    /* Only the device knows how many ids a launch's blocks hold, so threads stride over them. */
    const int64_t threads =
        tbe_min(tbe_max(lookup.num_ids, lookup.num_bags), 8 * layout.resident->filling_threads);
    return for_each_launch(layout, lookup, [&](const auto &blocks) {
        using blocks_type = std::decay_t<decltype(blocks)>;
        const listing_job<blocks_type> job = {
            lookup_on_device(layout, lookup),
            {call.record, &space.header->has_failed, call.skip_bad_ids},
            space,
            blocks};
        return launch(list_ids<blocks_type>, threads, call, job);
    });
}

tbe_status sort_large_batch(const tbe_call &call, const tbe_lookup &lookup, workspace &space) {
    const auto sort = [&](int bits) {
        return check(sort_pairs(space.scratch, space.keys, space.positions,
                                static_cast<int>(lookup.num_ids), bits, stream_of(call)),
                     "sort");
    };
    const int bits = key_bits(space.ignored_key);
    if (bits <= 32) {
        return sort(bits);
    }
    /* Two stable sorts of 32 bits make one of 64, and spare the build a second copy of CUB's. */
    TBE_TRY(sort(32));
    TBE_TRY(launch(take_high_words, lookup.num_ids, call, rekeying_job{space, lookup.num_ids}));
    return sort(bits - 32);
}

} // namespace tbe_cuda
