/* The gradient of each per-sample weight: its table row dotted with its upstream row. */
#include "cpu/backward/steps.h"
#include "cpu/kernels/kernels.h"
#include "cpu/shared/slices.h"

enum { QUEUE_LENGTH = 256 };

typedef struct dot_pass {
    const tbe_grouping *grouping;
    const char *weights;
    float *gradient;
} dot_pass;

typedef struct dot_queue {
    int32_t count;
    const char *rows[QUEUE_LENGTH + TBE_LOOKAHEAD];
    const char *upstream[QUEUE_LENGTH];
    int32_t positions[QUEUE_LENGTH];
    int32_t slots[QUEUE_LENGTH];
} dot_queue;

static void flush(const dot_pass *pass, const tbe_table_desc *table, dot_queue *queue) {
    if (queue->count == 0) {
        return;
    }
    for (int i = 0; i < TBE_LOOKAHEAD; i++) {
        queue->rows[queue->count + i] = queue->rows[queue->count - 1];
    }
    const tbe_layout *layout = pass->grouping->call->layout;
    float dots[QUEUE_LENGTH];
    const tbe_dot_job job = {.rows = queue->rows,
                             .upstream = queue->upstream,
                             .results = dots,
                             .count = queue->count,
                             .width = table->width,
                             .row_dtype = table->dtype,
                             .upstream_dtype = pass->grouping->upstream->dtype};
    layout->backend->kernels->dot_rows(&job);
    for (int32_t i = 0; i < job.count; i++) {
        pass->gradient[queue->positions[i]] =
            tbe_slot_share(pass->grouping, queue->slots[i], dots[i]);
    }
    queue->count = 0;
}

static void dot_slice(void *arg, const tbe_slice *slice) {
    const dot_pass *pass = arg;
    if (slice->block.pooling == TBE_POOL_MAX) {
        memset(pass->gradient + slice->first_position, 0,
               (size_t)(slice->end_position - slice->first_position) * sizeof *pass->gradient);
        return;
    }
    const tbe_lookup lookup = *pass->grouping->lookup;
    const tbe_table_desc table = *slice->block.table;
    dot_queue queue;
    queue.count = 0;
    int64_t position = slice->first_position;
    for (int64_t bag = slice->first_position_bag; bag < slice->end_bag; bag++) {
        const int64_t end = tbe_min(tbe_start_of(&slice->starts, bag + 1), slice->end_position);
        for (; position < end; position++) {
            const int64_t id = tbe_index_at(lookup.ids, position);
            if (tbe_classify_id(&table, id) != TBE_ID_USED) {
                pass->gradient[position] = 0.0F;
                continue;
            }
            const int32_t slot = tbe_slot_of(slice->block.pooling, bag, position);
            const int32_t i = queue.count++;
            queue.rows[i] = pass->weights + tbe_row_byte(&table, id);
            queue.upstream[i] = tbe_slot_row(pass->grouping, slot);
            queue.positions[i] = (int32_t)position;
            queue.slots[i] = slot;
            if (queue.count == QUEUE_LENGTH) {
                flush(pass, &table, &queue);
            }
        }
    }
    flush(pass, &table, &queue);
}

void tbe_sample_weight_gradient(const tbe_grouping *grouping, const char *weights,
                                float *gradient) {
    const tbe_lookup *lookup = grouping->lookup;
    const int64_t end = tbe_bag_start(lookup, lookup->num_bags);
    memset(gradient, 0, (size_t)tbe_feature_first_position(lookup, 0) * sizeof *gradient);
    memset(gradient + end, 0, (size_t)(lookup->num_ids - end) * sizeof *gradient);
    dot_pass pass = {grouping, weights, gradient};
    tbe_run_slices(&grouping->call->threads, lookup, dot_slice, &pass);
}
