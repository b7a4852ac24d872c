#include "cpu/small_tables.h"

#include "cpu/kernels/kernels.h"

/* The most that one open chunk sum per row may take, so that they stay in a core's own cache. */
enum { MAX_OPEN_BYTES = 512 * 1024, MIN_IDS_PER_ROW = 4, QUEUE_LENGTH = 256 };

typedef struct open_chunk {
    int32_t index;
    uint32_t terms; /* 0 until the row's first */
} open_chunk;

typedef struct chunk_store {
    float *sums;
    int64_t width;
    int32_t count;
    open_chunk *by_row;
} chunk_store;

/* The chunk sums and the rows' state go where a sort would have had its spare entries. */
static bool open_store(const tbe_table_desc *desc, const tbe_table_entries *table,
                       chunk_store *store) {
    const int64_t sum_bytes = desc->width * (int64_t)sizeof(float);
    if (desc->rows > table->count / MIN_IDS_PER_ROW || desc->rows > MAX_OPEN_BYTES / sum_bytes) {
        return false;
    }
    const int64_t gap = (int64_t)(-(uintptr_t)table->spare % TBE_CACHE_LINE);
    const int64_t sums_bytes = (desc->rows + table->count / TBE_CHUNK_TERMS) * sum_bytes;
    const int64_t bytes = sums_bytes + desc->rows * (int64_t)sizeof(open_chunk);
    if (TBE_CACHE_LINE + bytes > table->count * (int64_t)sizeof(tbe_entry)) {
        return false;
    }
    char *start = memset((char *)table->spare + gap, 0, (size_t)bytes);
    *store = (chunk_store){(void *)start, desc->width, 0, (void *)(start + sums_bytes)};
    return true;
}

/* The chunk sum for a row's next term. A new chunk's entry overwrites one already read. */
TBE_INLINE float *next_chunk_sum(chunk_store *store, tbe_entry *entries, int64_t row) {
    open_chunk *chunk = &store->by_row[row];
    if (chunk->terms++ % TBE_CHUNK_TERMS == 0) {
        chunk->index = store->count++;
        entries[chunk->index] = (tbe_entry){row, chunk->index, 1.0F};
    }
    return store->sums + chunk->index * store->width;
}

/* The reduction adds chunk sums to -0, which lets a row's only chunk through unchanged. Several are
 * defined as added to +0, and adding that to any one of them has the same effect. */
static void add_positive_zeros(const chunk_store *store, int64_t rows) {
    for (const open_chunk *chunk = store->by_row; chunk < store->by_row + rows; chunk++) {
        float *sum = store->sums + chunk->index * store->width;
        for (int64_t i = 0; i < store->width && chunk->terms > TBE_CHUNK_TERMS; i++) {
            sum[i] += 0.0F;
        }
    }
}

void tbe_sum_small_table(const tbe_grouping *grouping, int64_t t, const tbe_matrix *upstream) {
    const tbe_table_desc desc = grouping->lookup->tables[t];
    tbe_table_entries *table = &grouping->tables[t];
    chunk_store store;
    if (!open_store(&desc, table, &store)) {
        return;
    }
    const char *rows[QUEUE_LENGTH];
    float *sums[QUEUE_LENGTH];
    float weights[QUEUE_LENGTH];
    /* Copies, which tell the compiler that no store below changes them. */
    const tbe_grouping slots = {.lookup = grouping->lookup,
                                .bag_outputs = grouping->bag_outputs,
                                .mean_ids = grouping->mean_ids};
    const tbe_matrix matrix = *upstream;
    tbe_entry *const entries = table->entries;
    for (int64_t first = 0; first < table->count; first += QUEUE_LENGTH) {
        const int64_t end = tbe_min(first + QUEUE_LENGTH, table->count);
        int32_t count = 0;
        for (int64_t i = first; i < end; i++) {
            const tbe_entry entry = entries[i];
            if (entry.row < desc.rows) {
                rows[count] = tbe_slot_row(&slots, &matrix, entry.slot);
                weights[count] = tbe_slot_share(&slots, entry.slot, entry.weight);
                sums[count++] = next_chunk_sum(&store, entries, entry.row);
            }
        }
        const tbe_scatter_job job = {rows, weights, sums, count, desc.width, upstream->dtype};
        grouping->call->layout->backend->kernels->scatter_rows(&job);
    }
    add_positive_zeros(&store, desc.rows);
    /* The chunks' entries fill under half of the old ones, so the rest is spare now. */
    table->spare = table->entries + store.count;
    table->count = store.count;
    table->chunk_sums = store.sums;
}
