/* A least-significant-digit radix sort, over only the bits that the table's rows need. */
#include "cpu/backward/sort.h"

#include <string.h>

#include "cpu/kernels/kernels.h"
#include "cpu/shared/tasks.h"

/* With 2^11 buckets the counters stay in the first-level cache. */
enum { MAX_DIGIT_BITS = 11, MAX_BUCKETS = 1 << MAX_DIGIT_BITS };
enum { INSERTION_LIMIT = 32, MIN_PART_ENTRIES = 8192, MAX_PARTS = 64 };
enum { ENTRIES_PER_LINE = TBE_CACHE_LINE / sizeof(tbe_entry), READ_AHEAD_ENTRIES = 128 };

_Static_assert(MAX_BUCKETS * sizeof(int32_t) / MIN_PART_ENTRIES == TBE_SORT_COUNTER_BYTES_PER_ENTRY,
               "workspaces are sized by this");

typedef struct radix_pass {
    tbe_entry *from;
    tbe_entry *to;
    int64_t count;
    int64_t parts;
    int32_t *counters; /* by part, then by bucket */
    int64_t buckets;
    int shift;
} radix_pass;

int64_t tbe_sort_parts(int64_t count) { return tbe_min(count / MIN_PART_ENTRIES, MAX_PARTS); }

int64_t tbe_sort_counter_bytes(int64_t count) {
    return tbe_sort_parts(count) * MAX_BUCKETS * (int64_t)sizeof(int32_t);
}

static int bit_width(int64_t value) { return value ? 64 - __builtin_clzll((uint64_t)value) : 0; }

static int64_t bucket_of(const radix_pass *pass, const tbe_entry *entry) {
    return (entry->row >> pass->shift) & (pass->buckets - 1);
}

static void count_part(void *arg, int64_t part) {
    const radix_pass pass = *(const radix_pass *)arg;
    int32_t *counts = pass.counters + part * MAX_BUCKETS;
    memset(counts, 0, (size_t)pass.buckets * sizeof *counts);
    const int64_t end = tbe_piece_start(pass.count, pass.parts, part + 1);
    for (int64_t i = tbe_piece_start(pass.count, pass.parts, part); i < end; i++) {
        tbe_prefetch(pass.from + i + READ_AHEAD_ENTRIES);
        counts[bucket_of(&pass, &pass.from[i])]++;
    }
}

static void counts_to_starts(const radix_pass *pass) {
    int32_t start = 0;
    for (int64_t bucket = 0; bucket < pass->buckets; bucket++) {
        for (int64_t part = 0; part < pass->parts; part++) {
            int32_t *counter = &pass->counters[part * MAX_BUCKETS + bucket];
            const int32_t count = *counter;
            *counter = start;
            start += count;
        }
    }
}

static void scatter_part(void *arg, int64_t part) {
    const radix_pass pass = *(const radix_pass *)arg;
    int32_t *next = pass.counters + part * MAX_BUCKETS;
    const int64_t end = tbe_piece_start(pass.count, pass.parts, part + 1);
    for (int64_t i = tbe_piece_start(pass.count, pass.parts, part); i < end; i++) {
        tbe_entry *to = pass.to + next[bucket_of(&pass, &pass.from[i])]++;
        tbe_prefetch(to + ENTRIES_PER_LINE); /* more streams than the hardware follows */
        *to = pass.from[i];
    }
}

static void insertion_sort(tbe_entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const tbe_entry entry = entries[i];
        int64_t at = i;
        for (; at > 0 && entries[at - 1].row > entry.row; at--) {
            entries[at] = entries[at - 1];
        }
        entries[at] = entry;
    }
}

tbe_entry *tbe_sort_entries(tbe_entry *entries, tbe_entry *spare, int64_t count, int64_t max_row,
                            const tbe_threads *threads, int32_t *counters) {
    const int row_bits = bit_width(max_row);
    if (count <= INSERTION_LIMIT || row_bits == 0) {
        insertion_sort(entries, count);
        return entries;
    }
    /* More buckets than entries would cost more to scan than the entries do. */
    const int64_t passes = tbe_ceil_div(row_bits, tbe_min(bit_width(count), MAX_DIGIT_BITS));
    const int digit_bits = (int)tbe_ceil_div(row_bits, passes);
    const int64_t parts = tbe_max(1, tbe_min(threads->count, tbe_sort_parts(count)));
    int32_t own_counters[MAX_BUCKETS];
    radix_pass pass = {.from = entries,
                       .to = spare,
                       .count = count,
                       .parts = parts,
                       .counters = parts > 1 ? counters : own_counters,
                       .buckets = (int64_t)1 << digit_bits};
    for (pass.shift = 0; pass.shift < row_bits; pass.shift += digit_bits) {
        tbe_run_tasks(threads, parts, count_part, &pass);
        counts_to_starts(&pass);
        tbe_run_tasks(threads, parts, scatter_part, &pass);
        tbe_entry *sorted = pass.to;
        pass.to = pass.from;
        pass.from = sorted;
    }
    return pass.from;
}

int64_t tbe_first_entry_above(const tbe_entry *entries, int64_t begin, int64_t end, int64_t row) {
    while (begin < end) {
        const int64_t middle = begin + (end - begin) / 2;
        if (entries[middle].row > row) {
            end = middle;
        } else {
            begin = middle + 1;
        }
    }
    return begin;
}
