/* What a layout keeps on its GPU, so that no hot call has to upload or allocate. */
#ifndef TBE_CUDA_HOST_RESIDENT_CUH
#define TBE_CUDA_HOST_RESIDENT_CUH

#include <pthread.h>

#include "cuda/core.cuh"

namespace tbe_cuda {

/* Calls without a fault record borrow one. More callers than this at once take turns. */
constexpr int spare_records = 16;

} // namespace tbe_cuda

struct tbe_resident {
    tbe_memory memory; /* holds the five arrays below */
    tbe_table_desc *tables;
    tbe_feature_desc *features;
    tbe_table_desc *feature_tables; /* a copy per feature, so that a forward gets it in one load */
    int64_t *first_lanes; /* per feature and one more: all earlier features' padded_lanes() */
    tbe_fault_record *records;
    pthread_mutex_t record_locks[tbe_cuda::spare_records];

    int64_t total_lanes;
    int64_t common_lanes;    /* of every feature, or 0 where they differ */
    int64_t widest_trained;  /* among the features' tables that have a gradient, or 0 */
    int64_t filling_threads; /* of the whole GPU */
    bool has_sums;           /* not every feature pools by max */

    char *staging;       /* pinned host memory, from the first transfer on */
    int64_t stage_bytes; /* the room for values in each of its stages */
    pthread_mutex_t staging_lock;
};

namespace tbe_cuda {

tbe_status attach(tbe_layout *layout);
void detach(tbe_layout *layout);

/* The lookup as a kernel can read it. Its blocks and bag lengths travel apart: see
 * device/blocks.cuh. */
tbe_lookup lookup_on_device(const tbe_layout &layout, const tbe_lookup &lookup);

/* Has one of the layout's spare records to itself while it lives. Its contents are unspecified. */
class borrowed_record {
  public:
    explicit borrowed_record(const tbe_layout &layout);
    ~borrowed_record();
    borrowed_record(const borrowed_record &) = delete;
    borrowed_record &operator=(const borrowed_record &) = delete;

    tbe_fault_record *get() const { return resident_.records + index_; }

  private:
    tbe_resident &resident_;
    int index_ = 0;
};

} // namespace tbe_cuda

#endif
