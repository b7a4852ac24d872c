/* The route for many bags of one table: the kernel reads the ids itself. A sum stops at padding,
 * and from there on gets a copy of the ids without it, a window at a time. */
#include "cpu/forward/routes.h"
#include "cpu/shared/bag_jobs.h"

/* With fewer ids, starting the kernel costs more than listing them. */
enum { MIN_IDS = 16 };

/* The end of the bags from `first_bag` on that fit in a window with `ahead` more ids. */
static int64_t end_of_window(const tbe_bag_starts *starts, int64_t first_bag, int64_t end_bag,
                             int64_t ahead) {
    const int64_t limit = tbe_start_of(starts, first_bag) + TBE_WINDOW_IDS - ahead;
    int64_t fits = first_bag;
    int64_t last = tbe_min(end_bag, first_bag + TBE_WINDOW_BAGS);
    for (int64_t tried = last; fits < last; tried = last - (last - fits) / 2) {
        const bool is_inside = tbe_start_of(starts, tried) <= limit;
        fits = is_inside ? tried : fits;
        last = is_inside ? last : tried - 1;
    }
    return fits;
}

/* Pools the job's bags from `bag` on, and returns the first that it has not stored. Not inlined, so
 * that its window is never on the stack beside a long bag's sums. */
__attribute__((noinline)) static int64_t pool_windows(const tbe_forward_pass *pass,
                                                      const tbe_bag_job *whole, int64_t bag) {
    const tbe_bag_starts *starts = &whole->starts;
    tbe_window window;
    tbe_table_desc table = *whole->table;
    table.padding_id = -1; /* the window has none, and may give -1 to a bad id */
    tbe_bag_job job = *whole;
    job.table = &table;
    job.ids = (tbe_indices){window.ids, false};
    job.starts = tbe_starts_at((tbe_indices){window.offsets, false});
    job.factors = whole->factors ? window.factors : NULL;
    job.first_bag = 0;
    /* Enough to prefetch from, even if half of them are padding. */
    const int64_t ahead = 2 * job.distance;
    for (int64_t fetched = 0; bag < whole->end_bag;) {
        const int64_t end_bag = end_of_window(starts, bag, whole->end_bag, ahead);
        const tbe_window_job part = {
            .lookup = pass->lookup,
            .starts = starts,
            .padding_id = whole->table->padding_id,
            .first_bag = bag,
            .num_bags = end_bag - bag,
            .begin = tbe_start_of(starts, bag),
            .end = tbe_min(tbe_start_of(starts, end_bag) + ahead, whole->known_ids)};
        pass->summation.kernels->drop_padding(&part, &window);
        job.end_bag = window.num_bags;
        job.known_ids = window.num_ids;
        job.first_target = whole->first_target + (bag - whole->first_bag) * job.target_step;
        tbe_prefetch_first_rows(&job, fetched);
        const int64_t stored = pass->summation.kernels->sum_bags(&job);
        bag += stored;
        if (stored == 0 || bag < end_bag) {
            break;
        }
        fetched = window.num_ids - window.offsets[stored];
    }
    return bag;
}

/* The kernel's vectors overlap, and so cannot start within a byte. */
static bool fills_whole_bytes(const tbe_table_desc *table) {
    return table->width * tbe_format_of(table->dtype)->value_bits % 8 == 0;
}

static void begin_job(tbe_bag_job *job, const tbe_forward_pass *pass, const tbe_slice *slice) {
    tbe_begin_bag_job(job, pass->summation.kernels, pass->lookup, pass->weights, slice);
    job->first_target = tbe_bag_target(pass, &slice->block, slice->first_bag);
    job->target_step = slice->block.output_step * pass->element_bytes;
    job->format = pass->summation.format;
}

int64_t tbe_pool_directly(const tbe_forward_pass *pass, const tbe_slice *slice) {
    const tbe_bag_starts *starts = &slice->starts;
    const tbe_table_desc *table = slice->block.table;
    const int64_t begin = tbe_start_of(starts, slice->first_bag);
    if (!pass->summation.kernels->sum_bags || slice->block.pooling == TBE_POOL_NONE ||
        !fills_whole_bytes(table) || tbe_start_of(starts, slice->end_bag) - begin < MIN_IDS ||
        tbe_start_of(starts, slice->first_bag + 1) - begin > TBE_CHUNK_TERMS) {
        return slice->first_bag;
    }
    tbe_bag_job job;
    begin_job(&job, pass, slice);
    const int64_t bag = pass->summation.kernels->sum_bags(&job);
    return table->has_padding && bag < job.end_bag ? pool_windows(pass, &job, bag) : bag;
}

void tbe_pool_maxima(tbe_forward_pass *pass, const tbe_slice *slice) {
    if (slice->first_bag == slice->end_bag) {
        return;
    }
    tbe_bag_job job;
    begin_job(&job, pass, slice);
    const int64_t bad = pass->summation.kernels->max_bags(&job);
    if (bad > 0) {
        pass->summation.bad_ids += bad;
    }
}
