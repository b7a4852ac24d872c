/* A forward straight from Python's tensor objects, for _direct.py. It reads them through DLPack's
 * exchange API and gets every function by address, so it links to neither Python nor PyTorch. */
#include <stdbool.h>
#include <tbe/tbe.h>

/* DLPack's DLTensor, as version 1 lays it out. */
typedef struct tensor {
    char *data;
    int32_t device_type;
    int32_t device_index;
    int32_t dimensions;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} tensor;

enum { DLPACK_CPU = 1, DLPACK_INT = 0, DLPACK_FLOAT = 2, DECLINED = -1 };

typedef struct tbe_direct_plan {
    int (*describe)(void *object, tensor *described);
    void (*clear_exception)(void);
    void *(*release_gil)(void);
    void (*acquire_gil)(void *thread);
    tbe_status (*forward)(const tbe_layout *, tbe_buffer, const tbe_batch *, const tbe_matrix *,
                          const tbe_context *);
    const void *none;
    const tbe_context *context;
    const tbe_layout *layout;
    int64_t num_weights;
    int64_t output_dtype;
} tbe_direct_plan;

/* A contiguous tensor on the CPU. */
typedef struct array {
    void *data;
    int64_t count;
    size_t bytes;
    int type_code;
    int type_bits;
} array;

static bool read_array(const tbe_direct_plan *plan, void *object, int dimensions, array *result) {
    tensor t;
    if (plan->describe(object, &t) != 0) {
        plan->clear_exception();
        return false;
    }
    if (t.device_type != DLPACK_CPU || t.dimensions != dimensions || !t.data) {
        return false;
    }
    int64_t count = 1;
    for (int d = dimensions - 1; d >= 0; count *= t.shape[d--]) {
        if (t.strides && t.strides[d] != count) {
            return false;
        }
    }
    *result = (array){t.data + t.byte_offset, count, (size_t)count * (t.type_bits / 8U),
                      t.type_code, t.type_bits};
    return true;
}

static bool read_indices(const tbe_direct_plan *plan, void *object, const int64_t **wide,
                         const int32_t **narrow, int64_t *count) {
    array indices;
    if (!read_array(plan, object, 1, &indices) || indices.type_code != DLPACK_INT) {
        return false;
    }
    *wide = indices.type_bits == 64 ? indices.data : NULL;
    *narrow = indices.type_bits == 32 ? indices.data : NULL;
    *count = indices.count;
    return *wide || *narrow;
}

static bool read_scales(const tbe_direct_plan *plan, void *object, tbe_batch *batch) {
    array scales;
    if (!read_array(plan, object, 1, &scales)) {
        return false;
    }
    batch->sample_weights = scales.data;
    return scales.type_code == DLPACK_FLOAT && scales.type_bits == 32 &&
           scales.count == batch->num_ids;
}

/* Call it with the GIL. Returns DECLINED unless every tensor can be used as it is. */
TBE_API tbe_status tbe_forward_tensors(const tbe_direct_plan *plan, void *weights, void *ids,
                                       void *offsets, void *scales, void *output, int threads);

tbe_status tbe_forward_tensors(const tbe_direct_plan *plan, void *weights, void *ids, void *offsets,
                               void *scales, void *output, int threads) {
    tbe_batch batch = {.struct_size = sizeof batch};
    array tables;
    array rows;
    if (!read_array(plan, weights, 1, &tables) || tables.count != plan->num_weights ||
        !read_indices(plan, ids, &batch.ids64, &batch.ids32, &batch.num_ids) ||
        !read_indices(plan, offsets, &batch.offsets64, &batch.offsets32, &batch.num_offsets) ||
        (scales != plan->none && !read_scales(plan, scales, &batch)) ||
        !read_array(plan, output, 2, &rows)) {
        return DECLINED;
    }
    const tbe_matrix matrix = {sizeof matrix, (tbe_dtype)plan->output_dtype, rows.data, rows.bytes,
                               0};
    tbe_context context = *plan->context;
    context.num_threads = threads < TBE_MAX_THREADS ? threads : TBE_MAX_THREADS;
    void *thread = plan->release_gil();
    const tbe_status status = plan->forward(
        plan->layout, (tbe_buffer){tables.data, tables.bytes, NULL}, &batch, &matrix, &context);
    plan->acquire_gil(thread);
    return status;
}
