#include "torch/tensors.h"

#include "torch/errors.h"

bool is_on_gpu(device where) { return where.type == libtorch.device_type_cuda(); }

tbe_dtype float_type_of(int32_t torch_dtype) {
    return torch_dtype == libtorch.dtype_float32()    ? TBE_FP32
           : torch_dtype == libtorch.dtype_float16()  ? TBE_FP16
           : torch_dtype == libtorch.dtype_bfloat16() ? TBE_BF16
                                                      : -1;
}

bool describe_array(array *a) {
    torch_tensor *t = a->tensor;
    bool is_defined = false;
    int32_t layout = 0;
    int64_t ndim = 0;
    if (libtorch.is_defined(t, &is_defined) || !is_defined || libtorch.get_layout(t, &layout) ||
        layout != libtorch.layout_strided() || libtorch.get_dim(t, &ndim) ||
        libtorch.get_numel(t, &a->count) || libtorch.get_dtype(t, &a->dtype) ||
        libtorch.get_device_type(t, &a->where.type) ||
        libtorch.get_device_index(t, &a->where.index)) {
        return FAIL("%s must be an ordinary, dense tensor", a->name);
    }
    if (a->where.type != libtorch.device_type_cpu() && !is_on_gpu(a->where)) {
        return FAIL("the device of %s is not supported; use the CPU or CUDA", a->name);
    }
    return ndim == 1 || FAIL("%s has %" PRId64 " dimensions, and must be flat", a->name, ndim);
}

static bool make_contiguous(array *a) {
    torch_tensor *copy = NULL;
    void *data = NULL;
    const bool is_copied =
        new_tensor(1, &a->count, a->dtype, a->where, &copy, &data) &&
        (libtorch.copy_(copy, a->tensor, 0) == 0 || FAIL("PyTorch could not copy %s", a->name));
    delete_tensor(a->tensor);
    a->tensor = copy;
    return is_copied;
}

bool find_data(array *a) {
    bool is_contiguous = false;
    (void)libtorch.is_contiguous(a->tensor, &is_contiguous);
    if (!is_contiguous && !make_contiguous(a)) {
        return false;
    }
    return libtorch.get_const_data_ptr(a->tensor, &a->data) == 0 ||
           FAIL("%s has no memory to read", a->name);
}

bool new_tensor(int64_t ndim, const int64_t *shape, int32_t dtype, device where,
                torch_tensor **tensor, void **data) {
    const int64_t width = ndim == 2 ? shape[1] : 1;
    const int64_t strides[] = {width, 1};
    if (libtorch.empty_strided(ndim, shape, strides, dtype, where.type, where.index, tensor) ||
        libtorch.get_mutable_data_ptr(*tensor, data)) {
        return FAIL("PyTorch could not allocate a tensor of %" PRId64 " x %" PRId64 " elements",
                    shape[0], width);
    }
    return true;
}

void delete_tensor(torch_tensor *tensor) {
    if (tensor) {
        (void)libtorch.delete_tensor_object(tensor);
    }
}
