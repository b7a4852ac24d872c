#include "cpu/backward/small_tables.h"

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
    tbe_entry *entries; /* by chunk */
} chunk_store;

static int64_t sums_bytes(const tbe_table_desc *table, int64_t num_ids) {
    return (table->rows + num_ids / TBE_CHUNK_TERMS) * table->width * (int64_t)sizeof(float);
}

static int64_t store_bytes(const tbe_table_desc *table, int64_t num_ids) {
    return sums_bytes(table, num_ids) + table->rows * (int64_t)sizeof(open_chunk);
}

/* The chunk sums and the rows' state go where a sort would have had its spare entries. */
bool tbe_is_small_table(const tbe_table_desc *table, int64_t num_ids) {
    return table->rows > 0 && table->rows <= num_ids / MIN_IDS_PER_ROW &&
           table->rows <= MAX_OPEN_BYTES / (table->width * (int64_t)sizeof(float)) &&
           TBE_CACHE_LINE + store_bytes(table, num_ids) <= num_ids * (int64_t)sizeof(tbe_entry);
}

static chunk_store open_store(const tbe_table_desc *desc, const tbe_table_entries *table) {
    char *start = (char *)table->spare + -(uintptr_t)table->spare % TBE_CACHE_LINE;
    memset(start, 0, (size_t)store_bytes(desc, table->count));
    return (chunk_store){.sums = (void *)start,
                         .width = desc->width,
                         .by_row = (void *)(start + sums_bytes(desc, table->count)),
                         .entries = table->entries};
}

/* The chunk sum for a row's next term. */
TBE_INLINE float *next_chunk_sum(chunk_store *store, int64_t row) {
    open_chunk *chunk = &store->by_row[row];
    if (!TBE_LIKELY(chunk->terms++ % TBE_CHUNK_TERMS != 0)) {
        chunk->index = store->count++;
        store->entries[chunk->index] = (tbe_entry){row, chunk->index, .factor = 1.0F};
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

/* Each run's upstream row, and the chunk sums that it is still to be added to. */
typedef struct term_queue {
    tbe_scattered_row runs[QUEUE_LENGTH];
    float *sums[QUEUE_LENGTH];
    float factors[QUEUE_LENGTH];
} term_queue;

static void flush(const tbe_grouping *grouping, const term_queue *queue, int32_t num_runs,
                  int64_t width) {
    const tbe_scatter_job job = {queue->runs, queue->factors, queue->sums,
                                 num_runs,    width,          grouping->upstream->dtype};
    grouping->call->layout->backend->kernels->scatter_rows(&job);
}

/* Takes the feature's ids in runs that share an upstream row and fit in the queue. `is_usual` is a
 * constant where this is used: the ids are pooled and 64-bit, and have no per-sample weights. */
TBE_INLINE void add_feature(const tbe_grouping *grouping, int64_t feature, bool is_usual,
                            chunk_store *shared_store) {
    /* Copies, which tell the compiler that no store below changes them. */
    tbe_lookup lookup = *grouping->lookup;
    if (is_usual) {
        lookup.ids.is_64bit = true;
        lookup.sample_weights = NULL;
    }
    const tbe_matrix upstream = *grouping->upstream;
    const tbe_grouping slots = {.lookup = grouping->lookup,
                                .upstream = &upstream,
                                .bag_outputs = grouping->bag_outputs,
                                .mean_ids = grouping->mean_ids};
    const tbe_table_desc table = lookup.tables[lookup.features[feature].table];
    chunk_store store = *shared_store;

    term_queue queue;
    int32_t num_runs = 0;
    int64_t num_terms = 0;
    /* A mean differs from a sum in its slots' shares alone. */
    const tbe_pooling pooling = is_usual ? TBE_POOL_SUM : lookup.features[feature].pooling;
    const int64_t longest_run = pooling == TBE_POOL_NONE ? 1 : QUEUE_LENGTH;
    const int64_t end_bag = tbe_feature_first_bag(&lookup, feature + 1);
    int64_t bag = tbe_feature_first_bag(&lookup, feature);
    const int64_t length = lookup.bag_lengths ? lookup.bag_lengths[feature] : 0;
    for (int64_t position = tbe_feature_first_position(&lookup, feature); bag < end_bag; bag++) {
        const int64_t bag_end =
            lookup.offsets.data ? tbe_index_at(lookup.offsets, bag + 1) : position + length;
        while (position < bag_end) {
            const int64_t run_end = tbe_min(position + longest_run, bag_end);
            if (num_runs == QUEUE_LENGTH || num_terms + run_end - position > QUEUE_LENGTH) {
                flush(grouping, &queue, num_runs, store.width);
                num_terms = num_runs = 0;
            }
            const int32_t slot = tbe_slot_of(pooling, bag, position);
            const float plain_share = tbe_slot_share(&slots, slot, 1.0F);
            for (; position < run_end; position++) {
                const int64_t id = tbe_index_at(lookup.ids, position);
                if (TBE_LIKELY(tbe_is_used(&table, id))) {
                    queue.factors[num_terms] =
                        lookup.sample_weights
                            ? tbe_slot_share(&slots, slot, lookup.sample_weights[position])
                            : plain_share;
                    queue.sums[num_terms++] = next_chunk_sum(&store, id);
                }
            }
            queue.runs[num_runs++] =
                (tbe_scattered_row){tbe_slot_row(&slots, slot), (int32_t)num_terms};
        }
    }
    flush(grouping, &queue, num_runs, store.width);
    shared_store->count = store.count;
}

void tbe_sum_small_table(const tbe_grouping *grouping, int64_t t) {
    const tbe_lookup *lookup = grouping->lookup;
    const bool is_usual =
        grouping->call->layout->is_pooled && lookup->ids.is_64bit && !lookup->sample_weights;
    const tbe_table_desc *desc = &lookup->tables[t];
    tbe_table_entries *table = &grouping->tables[t];
    chunk_store store = open_store(desc, table);
    for (int32_t f = table->first_feature; f >= 0; f = grouping->features[f].next) {
        if (is_usual) {
            add_feature(grouping, f, true, &store);
        } else {
            add_feature(grouping, f, false, &store);
        }
    }
    add_positive_zeros(&store, desc->rows);
    /* The chunks' entries fill under half of the table's stretch, so the rest is spare. */
    table->spare = table->entries + store.count;
    table->count = store.count;
    table->chunk_sums = store.sums;
}
