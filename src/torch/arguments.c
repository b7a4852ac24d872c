#include "torch/arguments.h"

#include "torch/errors.h"

/* In the schemas' order. */
enum {
    WEIGHTS,
    INDICES,
    OFFSETS,
    PER_SAMPLE_WEIGHTS,
    BATCH_SIZES,
    SPEC,
    SKIP_BAD_IDS,
    OUTPUT_DTYPE,
    FEATURE_REQUIRES_GRAD, /* the first that densetbe::forward lacks */
    GRAD_CARRIER,
    NEEDS_FP32_GRADIENT,
    BAG_LENGTHS,
    GRADIENT_SPEC
};

static void *as_pointer(torch_value value) {
    return (void *)(uintptr_t)value; /* NOLINT(performance-no-int-to-ptr): the ABI's form */
}

static void *take_optional(torch_value value) {
    torch_value *box = as_pointer(value);
    if (!box) {
        return NULL;
    }
    void *held = as_pointer(*box);
    delete_box(box);
    return held;
}

/* An older AOTInductor passes a type's number in the package, where PyTorch's own is due. FP32's
 * is that of no valid output. The others cannot be told, so densetbe.torch refuses to compile them.
 */
static int32_t dtype_as_meant(int32_t dtype) {
    enum { PACKAGED_FP32 = 7 };
    return dtype == PACKAGED_FP32 && libtorch.abi_version() < LIBTORCH_VERSION(2, 14)
               ? libtorch.dtype_float32()
               : dtype;
}

arguments take_arguments(const torch_value *stack, uint64_t count) {
    arguments a = {
        .weights = {"weights", .tensor = as_pointer(stack[WEIGHTS])},
        .ids = {"indices", .tensor = as_pointer(stack[INDICES])},
        .offsets = {"offsets", .tensor = as_pointer(stack[OFFSETS])},
        .sample_weights = {"per_sample_weights",
                           .tensor = take_optional(stack[PER_SAMPLE_WEIGHTS])},
        .batch_sizes = take_optional(stack[BATCH_SIZES]),
        .spec = as_pointer(stack[SPEC]),
        .skips_bad_ids = (uint8_t)stack[SKIP_BAD_IDS] != 0,
        .output_dtype = dtype_as_meant((int32_t)stack[OUTPUT_DTYPE]),
    };
    if (count > FEATURE_REQUIRES_GRAD) {
        a.bag_lengths = take_optional(stack[BAG_LENGTHS]);
        delete_tensor(take_optional(stack[FEATURE_REQUIRES_GRAD]));
        delete_tensor(take_optional(stack[GRAD_CARRIER]));
        torch_string *gradient_spec = take_optional(stack[GRADIENT_SPEC]);
        if (gradient_spec) {
            (void)libtorch.delete_string(gradient_spec);
        }
    }
    return a;
}

/* The limit is checked before the copy, as an expanded tensor takes no memory until then. */
static bool read_beside_tables(array *a, const array *weights, int64_t limit) {
    if (!describe_array(a)) {
        return false;
    }
    if (a->where.type != weights->where.type ||
        (is_on_gpu(a->where) && a->where.index != weights->where.index)) {
        return FAIL("%s is on another device than the tables", a->name);
    }
    if (a->count > limit) {
        return FAIL("%s has %" PRId64 " entries, past the limit of %" PRId64, a->name, a->count,
                    limit);
    }
    return find_data(a);
}

static bool read_integers(array *a, const array *weights, int64_t limit) {
    return read_beside_tables(a, weights, limit) &&
           (a->dtype == libtorch.dtype_int64() || a->dtype == libtorch.dtype_int32() ||
            FAIL("%s must be int64 or int32", a->name));
}

static bool read_sample_weights(arguments *a) {
    array *given = &a->sample_weights;
    if (!read_beside_tables(given, &a->weights, TBE_MAX_IDS)) {
        return false;
    }
    if (given->dtype != libtorch.dtype_float32()) {
        return FAIL("per_sample_weights must be float32");
    }
    return given->count == a->ids.count ||
           FAIL("per_sample_weights has %" PRId64 " entries, and indices has %" PRId64,
                given->count, a->ids.count);
}

bool read_tensors(arguments *a) {
    return describe_array(&a->weights) && read_integers(&a->ids, &a->weights, TBE_MAX_IDS) &&
           read_integers(&a->offsets, &a->weights, (int64_t)TBE_MAX_BAGS + 1) &&
           (!a->sample_weights.tensor || read_sample_weights(a));
}

void release_arguments(const arguments *a) {
    delete_tensor(a->weights.tensor);
    delete_tensor(a->ids.tensor);
    delete_tensor(a->offsets.tensor);
    delete_tensor(a->sample_weights.tensor);
    if (a->batch_sizes) {
        (void)libtorch.delete_list(a->batch_sizes);
    }
    if (a->bag_lengths) {
        (void)libtorch.delete_list(a->bag_lengths);
    }
    (void)libtorch.delete_string(a->spec);
}
