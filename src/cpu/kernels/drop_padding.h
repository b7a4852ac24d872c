/* drop_padding, for vectors of any length. It never branches on an id: such a branch would be
 * mispredicted in every padded bag. It needs three words beyond vocabulary.h, on the type `words`,
 * which is the compiler's own vector of up to 16 uint32_t:
 *
 *   split_ids(at, low, high)  loads an int64_t for each lane, as their low and their high halves
 *   lanes_set(flags)          a bit for each lane of a comparison's result
 *   keep_lanes(values, bits)  moves the lanes with a bit to the front; the rest are unspecified
 */
#ifndef TBE_CPU_KERNELS_DROP_PADDING_H
#define TBE_CPU_KERNELS_DROP_PADDING_H

#include "cpu/kernels/kernels.h"

enum { WORD_LANES = sizeof(words) / sizeof(uint32_t), ALL_LANES = (1 << WORD_LANES) - 1 };

typedef struct id_filter {
    bool is_64bit; /* these two are constants where it is used */
    bool has_factors;
    uint64_t padding_id;
    uint32_t kept;
} id_filter;

/* Adds a vector's ids to the window, but for the padding. The result holds the number of ids that
 * the window had before, and in its low bits one for each that it gained. */
TBE_INLINE uint32_t filter_vector(id_filter *filter, const char *ids, const float *factors,
                                  tbe_window *window) {
    words low;
    words high;
    if (filter->is_64bit) {
        split_ids(ids, &low, &high);
    } else {
        memcpy(&low, ids, sizeof low);
        high = 0 - (low >> 31);
    }
    const words is_padding = (words)(low == (uint32_t)filter->padding_id) &
                             (words)(high == (uint32_t)(filter->padding_id >> 32));
    const uint32_t lanes = lanes_set(is_padding) ^ ALL_LANES;
    const uint32_t before = filter->kept;
    const words kept = keep_lanes(filter->is_64bit ? low | (words)(high != 0) : low, lanes);
    memcpy(window->ids + before, &kept, sizeof kept);
    if (filter->has_factors) {
        words bits;
        memcpy(&bits, factors, sizeof bits);
        bits = keep_lanes(bits, lanes);
        memcpy(window->factors + before, &bits, sizeof bits);
    }
    filter->kept += (uint32_t)__builtin_popcount(lanes);
    return before << WORD_LANES | lanes;
}

/* How many ids the window took from before a position, by the results of filter_vector. */
TBE_INLINE int32_t kept_before(const uint32_t *results, uint32_t position) {
    const uint32_t result = results[position / WORD_LANES];
    const uint32_t earlier_lanes = (1U << position % WORD_LANES) - 1;
    return (int32_t)(result >> WORD_LANES) + __builtin_popcount(result & earlier_lanes);
}

TBE_INLINE void filter_ids(const tbe_window_job *job, bool is_64bit, bool has_factors,
                           uint32_t *restrict results, tbe_window *restrict window) {
    id_filter filter = {is_64bit, has_factors, (uint64_t)job->padding_id, 0};
    const int64_t id_bytes = is_64bit ? 8 : 4;
    const char *ids = (const char *)job->lookup->ids.data + job->begin * id_bytes;
    const float *factors = has_factors ? job->lookup->sample_weights + job->begin : NULL;
    const int64_t count = job->end - job->begin;
    int64_t first = 0;
    for (; first + WORD_LANES <= count; first += WORD_LANES) {
        tbe_prefetch(ids + (first + count) * id_bytes); /* for the next window */
        *results++ = filter_vector(&filter, ids + first * id_bytes,
                                   has_factors ? factors + first : NULL, window);
    }
    int64_t last_ids[WORD_LANES] = {0};
    float last_factors[WORD_LANES] = {0};
    memcpy(last_ids, ids + first * id_bytes, (size_t)((count - first) * id_bytes));
    if (has_factors) {
        memcpy(last_factors, factors + first, (size_t)(count - first) * sizeof *factors);
    }
    *results = filter_vector(&filter, (const char *)last_ids, last_factors, window);
}

TBE_INLINE void filter_ids_of(const tbe_window_job *job, bool is_64bit, uint32_t *results,
                              tbe_window *window) {
    if (job->lookup->sample_weights) {
        filter_ids(job, is_64bit, true, results, window);
    } else {
        filter_ids(job, is_64bit, false, results, window);
    }
}

TBE_INLINE void move_offsets(tbe_window_job job, const uint32_t *results,
                             tbe_window *restrict window) {
    const tbe_bag_starts starts = *job.starts;
    int64_t count = 0;
    window->offsets[0] = 0;
    for (int64_t begin = job.begin; count < job.num_bags; count++) {
        const int64_t end = tbe_start_of(&starts, job.first_bag + count + 1);
        if (end - begin > TBE_CHUNK_TERMS) {
            break;
        }
        window->offsets[count + 1] = kept_before(results, (uint32_t)(end - job.begin));
        begin = end;
    }
    window->num_bags = (int32_t)count;
}

static void drop_padding(const tbe_window_job *job, tbe_window *window) {
    uint32_t results[TBE_WINDOW_IDS / WORD_LANES + 1];
    if (job->lookup->ids.is_64bit) {
        filter_ids_of(job, true, results, window);
    } else {
        filter_ids_of(job, false, results, window);
    }
    window->num_ids = kept_before(results, (uint32_t)(job->end - job->begin));
    move_offsets(*job, results, window);
}

#endif
