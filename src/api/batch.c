#include "api/batch.h"

#include "api/arguments.h"
#include "api/bag_lengths.h"
#include "api/buffers.h"

static tbe_status read_indices(const int64_t *wide, const int32_t *narrow, int64_t count,
                               const char *name, tbe_indices *indices) {
    if (wide && narrow) {
        return TBE_INVALID("%s64 and %s32 are both set; set one", name, name);
    }
    if (!wide && !narrow && count > 0) {
        return TBE_INVALID("%s64 and %s32 are both NULL; set one", name, name);
    }
    *indices = wide ? (tbe_indices){wide, true} : (tbe_indices){narrow, false};
    return tbe_check_array(indices->data, count, wide ? sizeof *wide : sizeof *narrow, name);
}

static tbe_status read_fixed_batch(const tbe_layout *layout, tbe_lookup *lookup) {
    if (lookup->num_bags % layout->num_features != 0) {
        return TBE_INVALID("batch.num_offsets is %" PRId64
                           ", and must be 1 more than a multiple of "
                           "the %" PRId64 " features",
                           lookup->num_bags + 1, layout->num_features);
    }
    lookup->num_blocks = layout->num_features;
    lookup->blocks_per_feature = 1;
    lookup->batch_size = lookup->num_bags / layout->num_features;
    return TBE_OK;
}

static tbe_status check_bag_starts(const int64_t *starts, int64_t num_blocks, int64_t num_bags) {
    for (int64_t k = 0; k <= num_blocks; k++) {
        const int64_t lowest = k == num_blocks ? num_bags : k > 0 ? starts[k - 1] : 0;
        const int64_t highest = k == 0 ? 0 : num_bags;
        if (starts[k] < lowest || starts[k] > highest) {
            return TBE_INVALID("batch.block_bag_starts[%" PRId64 "] is %" PRId64
                               "; the starts must ascend from 0 to the %" PRId64 " bags",
                               k, starts[k], num_bags);
        }
    }
    return TBE_OK;
}

static tbe_status read_variable_batch(const tbe_call *call, const tbe_batch *batch,
                                      tbe_lookup *lookup) {
    const tbe_layout *layout = call->layout;
    const int64_t count = batch->num_blocks;
    if (!layout->is_pooled) {
        return TBE_INVALID("a variable batch needs sum, mean or max pooling");
    }
    TBE_TRY(tbe_check_count(count, 1, TBE_MAX_BLOCKS, "batch.num_blocks"));
    if (count % layout->num_features != 0) {
        return TBE_INVALID("batch.num_blocks is %" PRId64 ", and must be a multiple of the %" PRId64
                           " features",
                           count, layout->num_features);
    }
    TBE_TRY(tbe_check_pointer(batch->block_bag_starts, "batch.block_bag_starts"));
    TBE_TRY(tbe_check_array(batch->block_bag_starts, count + 1, sizeof(int64_t),
                            "batch.block_bag_starts"));
    TBE_TRY(tbe_check_array(batch->block_output_starts, count, sizeof(int64_t),
                            "batch.block_output_starts"));
    TBE_TRY(
        tbe_check_reach(call, batch->block_bag_starts, TBE_HOST_READS, "batch.block_bag_starts"));
    TBE_TRY(tbe_check_reach(call, batch->block_output_starts, TBE_HOST_READS,
                            "batch.block_output_starts"));
    if (batch->bag_lengths) {
        lookup->num_bags = batch->block_bag_starts[count];
        TBE_TRY(tbe_check_count(lookup->num_bags, 0, TBE_MAX_BAGS,
                                "the last of batch.block_bag_starts"));
    }
    lookup->num_blocks = count;
    lookup->blocks_per_feature = count / layout->num_features;
    lookup->block_bag_starts = batch->block_bag_starts;
    lookup->block_output_starts = batch->block_output_starts;
    return check_bag_starts(batch->block_bag_starts, count, lookup->num_bags);
}

static tbe_status read_offsets(const tbe_call *call, const tbe_batch *batch, tbe_lookup *lookup) {
    TBE_TRY(tbe_check_count(batch->num_offsets, 1, (int64_t)TBE_MAX_BAGS + 1, "batch.num_offsets"));
    TBE_TRY(read_indices(batch->offsets64, batch->offsets32, batch->num_offsets, "batch.offsets",
                         &lookup->offsets));
    lookup->num_bags = batch->num_offsets - 1;
    return tbe_check_reach(call, lookup->offsets.data, TBE_DEVICE_READS, "batch.offsets");
}

static tbe_status read_ids(const tbe_call *call, const tbe_batch *batch, tbe_lookup *lookup) {
    TBE_TRY(tbe_check_count(batch->num_ids, 0, TBE_MAX_IDS, "batch.num_ids"));
    TBE_TRY(read_indices(batch->ids64, batch->ids32, batch->num_ids, "batch.ids", &lookup->ids));
    if (batch->sample_weights) {
        TBE_TRY(tbe_check_array(batch->sample_weights, batch->num_ids, sizeof(float),
                                "batch.sample_weights"));
    }
    lookup->sample_weights = batch->sample_weights;
    lookup->num_ids = batch->num_ids;
    if (lookup->num_ids == 0) {
        return TBE_OK;
    }
    TBE_TRY(tbe_check_reach(call, lookup->ids.data, TBE_DEVICE_READS, "batch.ids"));
    return tbe_check_reach(call, lookup->sample_weights, TBE_DEVICE_READS, "batch.sample_weights");
}

tbe_status tbe_read_batch(const tbe_call *call, const tbe_batch *source, tbe_lookup *lookup) {
    const tbe_layout *layout = call->layout;
    tbe_batch batch;
    TBE_TRY(TBE_READ_STRUCT(&batch, source, block_output_starts, "batch"));
    TBE_TRY(tbe_check_reserved(batch.reserved, "batch"));
    *lookup = (tbe_lookup){.tables = layout->tables, .features = layout->features};
    const bool is_variable =
        batch.num_blocks != 0 || batch.block_bag_starts || batch.block_output_starts;
    TBE_TRY(read_ids(call, &batch, lookup));
    TBE_TRY(batch.bag_lengths ? tbe_read_bag_lengths(call, &batch, is_variable, lookup)
                              : read_offsets(call, &batch, lookup));
    return is_variable ? read_variable_batch(call, &batch, lookup)
                       : read_fixed_batch(layout, lookup);
}

typedef struct output_range {
    int64_t begin;
    int64_t end; /* -1 where it overflows */
} output_range;

static output_range block_output(const tbe_lookup *lookup, int64_t index) {
    const tbe_block block = tbe_block_at(lookup, index);
    const int64_t bags = block.end_bag - block.first_bag;
    if (bags == 0) {
        return (output_range){0, 0};
    }
    return (output_range){block.output_start,
                          tbe_checked_size(bags, block.output_step, block.output_start)};
}

/* Whether the outputs ascend when the blocks are visited `step` apart, starting at 0, 1, ... */
static bool outputs_ascend(const tbe_lookup *lookup, int64_t step) {
    int64_t end = 0;
    for (int64_t first = 0; first < step; first++) {
        for (int64_t k = first; k < lookup->num_blocks; k += step) {
            const output_range range = block_output(lookup, k);
            if (range.end > 0 && range.begin < end) {
                return false;
            }
            end = tbe_max(end, range.end);
        }
    }
    return true;
}

/* Threads that wrote one element would race. A forward has no memory to sort in, so the two usual
 * orders get a linear check and any other a pairwise one. */
static tbe_status check_outputs_apart(const tbe_lookup *lookup) {
    if (outputs_ascend(lookup, 1) || outputs_ascend(lookup, lookup->blocks_per_feature)) {
        return TBE_OK;
    }
    if (lookup->num_blocks > TBE_MAX_UNORDERED_BLOCKS) {
        return TBE_FAIL(TBE_TOO_LARGE,
                        "the outputs of %" PRId64 " blocks overlap or are in neither ascending "
                        "order; other orders are limited to %d blocks",
                        lookup->num_blocks, TBE_MAX_UNORDERED_BLOCKS);
    }
    /* Two ranges overlap only if one of them starts inside the other. */
    for (int64_t k = 0; k < lookup->num_blocks; k++) {
        const output_range range = block_output(lookup, k);
        for (int64_t other = 0; other < lookup->num_blocks; other++) {
            const int64_t start = lookup->block_output_starts[other];
            if ((uint64_t)start - (uint64_t)range.begin < (uint64_t)(range.end - range.begin) &&
                other != k && block_output(lookup, other).end > 0) {
                return TBE_INVALID("the outputs of blocks %" PRId64 " and %" PRId64
                                   " overlap at element %" PRId64,
                                   k, other, start);
            }
        }
    }
    return TBE_OK;
}

static tbe_status fit_flat_output(const tbe_lookup *lookup, tbe_matrix *matrix, const char *name) {
    if (matrix->row_stride != 0) {
        return TBE_INVALID("%s.row_stride must be 0: a variable batch's output is flat", name);
    }
    int64_t elements = 0;
    for (int64_t k = 0; k < lookup->num_blocks; k++) {
        const output_range range = block_output(lookup, k);
        if (range.end < 0) {
            return TBE_FAIL(range.begin < 0 ? TBE_INVALID_ARGUMENT : TBE_TOO_LARGE,
                            "batch.block_output_starts[%" PRId64 "] is %" PRId64
                            ", outside any output",
                            k, range.begin);
        }
        elements = tbe_max(elements, range.end);
    }
    TBE_TRY(tbe_fit_matrix(matrix, 1, elements, name));
    return check_outputs_apart(lookup);
}

tbe_status tbe_fit_output(const tbe_call *call, tbe_lookup *lookup, tbe_matrix *matrix,
                          const char *name) {
    const tbe_layout *layout = call->layout;
    TBE_TRY(tbe_check_float_dtype(matrix->dtype, name));
    if (matrix->bytes > 0) {
        TBE_TRY(tbe_check_reach(call, matrix->data, TBE_DEVICE_READS, name));
    }
    if (lookup->block_bag_starts) {
        return fit_flat_output(lookup, matrix, name);
    }
    const int64_t rows = layout->is_pooled ? lookup->batch_size : lookup->num_ids;
    TBE_TRY(tbe_fit_matrix(matrix, rows, layout->output_width, name));
    lookup->row_stride = matrix->row_stride;
    return TBE_OK;
}
