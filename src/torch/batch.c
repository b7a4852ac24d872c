#include "torch/batch.h"

#include <stdlib.h>

#include "torch/errors.h"

static int64_t length_of(torch_list *list) {
    size_t length = 0;
    (void)libtorch.list_size(list, &length);
    return (int64_t)length;
}

static bool allocate_numbers(int64_t count, int64_t **numbers) {
    *numbers = calloc((size_t)count, sizeof **numbers);
    return *numbers || OUT_OF_MEMORY();
}

/* A number of bags or of ids. With this bound on each, their sum cannot overflow. */
static bool read_item(torch_list *list, const char *name, int64_t index, int64_t *item) {
    torch_value value = 0;
    (void)libtorch.list_get_item(list, (size_t)index, &value);
    *item = (int64_t)value;
    return (*item >= 0 && *item <= INT32_MAX) ||
           FAIL("%s holds %" PRId64 ", outside [0, %d]", name, *item, INT32_MAX);
}

static bool describe_lengths(const arguments *a, int64_t features, shaped_batch *b) {
    if (length_of(a->bag_lengths) != features) {
        return FAIL("there are %" PRId64 " bag lengths for %" PRId64 " features",
                    length_of(a->bag_lengths), features);
    }
    if (!allocate_numbers(features, &b->bag_lengths)) {
        return false;
    }
    int64_t ids_per_sample = 0;
    for (int64_t f = 0; f < features; f++) {
        if (!read_item(a->bag_lengths, "bag_lengths", f, &b->bag_lengths[f])) {
            return false;
        }
        ids_per_sample += b->bag_lengths[f];
    }
    b->batch.bag_lengths = b->bag_lengths;
    /* The forward refuses lengths that do not fit the ids. */
    b->shape[0] = ids_per_sample == 0 ? 0 : a->ids.count / ids_per_sample;
    return true;
}

static bool describe_offsets(const arguments *a, int64_t features, shaped_batch *b) {
    const array *offsets = &a->offsets;
    if (!a->batch_sizes && (offsets->count == 0 || (offsets->count - 1) % features != 0)) {
        return FAIL("offsets has %" PRId64 " entries, and needs %" PRId64
                    " features x the batch size, plus 1 for the end of the last bag",
                    offsets->count, features);
    }
    const bool is_wide = offsets->dtype == libtorch.dtype_int64();
    b->batch.offsets64 = is_wide ? offsets->data : NULL;
    b->batch.offsets32 = is_wide ? NULL : offsets->data;
    b->batch.num_offsets = offsets->count;
    b->shape[0] = (offsets->count - 1) / features;
    return true;
}

/* Bags go by feature and then rank. */
static bool place_bags(const arguments *a, int64_t blocks, int64_t *starts) {
    for (int64_t k = 0; k < blocks; k++) {
        if (!read_item(a->batch_sizes, "batch_sizes", k, &starts[k + 1])) {
            return false;
        }
        starts[k + 1] += starts[k];
    }
    const int64_t bags = starts[blocks];
    if (bags > TBE_MAX_BAGS) {
        return FAIL("batch_sizes adds up to %" PRId64 " bags, past the limit of %d", bags,
                    TBE_MAX_BAGS);
    }
    return a->bag_lengths || bags + 1 == a->offsets.count ||
           FAIL("batch_sizes adds up to %" PRId64 " bags, so offsets needs %" PRId64
                " entries; it has %" PRId64,
                bags, bags + 1, a->offsets.count);
}

/* Outputs go by rank and then feature. Returns their elements. */
static int64_t place_outputs(const spec *s, int64_t ranks, const shaped_batch *b) {
    int64_t elements = 0;
    for (int64_t rank = 0; rank < ranks; rank++) {
        for (int64_t f = 0; f < s->num_features; f++) {
            const int64_t k = f * ranks + rank;
            const int64_t width = s->tables[s->features[f].table].width;
            b->output_starts[k] = elements;
            elements += (b->bag_starts[k + 1] - b->bag_starts[k]) * width;
        }
    }
    return elements;
}

static bool describe_blocks(const arguments *a, const spec *s, shaped_batch *b) {
    const int64_t blocks = length_of(a->batch_sizes);
    if (blocks == 0 || blocks % s->num_features != 0 || blocks > TBE_MAX_BLOCKS) {
        return FAIL("batch_sizes has %" PRId64 " entries, and needs one for each rank of each of "
                    "the %" PRId64 " features, and at most %d",
                    blocks, s->num_features, TBE_MAX_BLOCKS);
    }
    if (!allocate_numbers(blocks + 1, &b->bag_starts) ||
        !allocate_numbers(blocks, &b->output_starts) || !place_bags(a, blocks, b->bag_starts)) {
        return false;
    }
    b->batch.num_blocks = blocks;
    b->batch.block_bag_starts = b->bag_starts;
    b->batch.block_output_starts = b->output_starts;
    b->ndim = 1;
    b->shape[0] = place_outputs(s, blocks / s->num_features, b);
    b->shape[1] = 1;
    return true;
}

bool describe_batch(const arguments *a, const known_layout *known, shaped_batch *b) {
    const spec *s = &known->shapes;
    const bool is_wide = a->ids.dtype == libtorch.dtype_int64();
    b->batch = (tbe_batch){.struct_size = sizeof b->batch,
                           .ids64 = is_wide ? a->ids.data : NULL,
                           .ids32 = is_wide ? NULL : a->ids.data,
                           .num_ids = a->ids.count,
                           .sample_weights = a->sample_weights.data};
    if (!(a->bag_lengths ? describe_lengths : describe_offsets)(a, s->num_features, b)) {
        return false;
    }
    if (a->batch_sizes) {
        return describe_blocks(a, s, b);
    }
    b->ndim = 2;
    b->shape[0] = s->features[0].pooling == TBE_POOL_NONE ? a->ids.count : b->shape[0];
    b->shape[1] = tbe_output_width(known->layout);
    return true;
}

void free_batch(const shaped_batch *b) {
    free(b->bag_lengths);
    free(b->bag_starts);
    free(b->output_starts);
}
