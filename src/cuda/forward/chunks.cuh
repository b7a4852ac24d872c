/* A forward's bags as chunks of 256 terms: where each ends, and how their sums are combined. */
#ifndef TBE_CUDA_FORWARD_CHUNKS_CUH
#define TBE_CUDA_FORWARD_CHUNKS_CUH

#include "cuda/device/vectors.cuh"

namespace tbe_cuda {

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

} // namespace tbe_cuda

#endif
