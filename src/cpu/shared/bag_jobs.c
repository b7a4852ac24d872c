#include "cpu/shared/bag_jobs.h"

void tbe_prefetch_first_rows(const tbe_bag_job *job, int64_t already_fetched) {
    const int64_t begin = tbe_start_of(&job->starts, job->first_bag);
    const int64_t end = tbe_min(begin + job->distance, job->known_ids);
    const int64_t bytes = tbe_primed_bytes(job->table->row_bytes);
    const bool straddles = tbe_may_straddle(job->first_row, job->table->row_bytes);
    for (int64_t position = begin + already_fetched; position < end; position++) {
        const int64_t id = tbe_index_at(job->ids, position);
        tbe_prefetch_bytes(tbe_unchecked_row(job->first_row, job->table, id), bytes, straddles);
    }
}

/* For a table that is not prefetched from. Other work may have evicted it, and one sweep brings it
 * back sooner than its lookups would. These are loads, as so many prefetches get dropped. */
static void warm_table(const tbe_bag_job *job) {
    const volatile char *bytes = job->first_row;
    const int64_t size = job->table->rows * job->table->row_bytes;
    for (int64_t byte = 0; byte < size; byte += TBE_CACHE_LINE) {
        (void)bytes[byte];
    }
}

void tbe_begin_bag_job(tbe_bag_job *job, const tbe_kernels *kernels, const tbe_lookup *lookup,
                       const char *weights, const tbe_slice *slice) {
    const tbe_block *block = &slice->block;
    const tbe_table_desc *table = block->table;
    const int64_t block_end = tbe_start_of(&slice->starts, block->end_bag);
    const int64_t block_ids = block_end - tbe_start_of(&slice->starts, block->first_bag);
    const int64_t reach = kernels->uses_second_level ? TBE_SECOND_LEVEL_REACH : 1;
    job->table = table;
    job->first_row = weights + tbe_row_byte(table, 0);
    job->ids = lookup->ids;
    job->starts = slice->starts;
    job->factors = lookup->sample_weights;
    job->first_bag = slice->first_bag;
    job->end_bag = slice->end_bag;
    job->known_ids = block_end; /* the rest of the block is usually this thread's next task */
    job->distance = tbe_stays_in_cache(table->rows, table->row_bytes, block_ids)
                        ? 0
                        : tbe_prefetch_distance(table->row_bytes / reach);
    job->pooling = block->pooling;
    if (job->distance == 0 && job->first_bag == block->first_bag) {
        warm_table(job);
    }
    tbe_prefetch_first_rows(job, 0);
}
