/* PyTorch's tensors as plain arrays. */
#ifndef TBE_TORCH_TENSORS_H
#define TBE_TORCH_TENSORS_H

#include "tbe/tbe.h"
#include "torch/libtorch.h"

/* In PyTorch's numbers. */
typedef struct device {
    int32_t type;
    int32_t index;
} device;

/* A tensor of one dimension. */
typedef struct array {
    const char *name;     /* the argument's */
    torch_tensor *tensor; /* owned; NULL for an optional one that is absent */
    device where;
    int32_t dtype; /* PyTorch's */
    int64_t count;
    const void *data; /* set by find_data() */
} array;

/* Fills in all but the data, from the name and the tensor. */
bool describe_array(array *a);

/* It first replaces a tensor that is not contiguous with a copy that is. */
bool find_data(array *a);

/* Contiguous, of one or two dimensions. The caller owns `*tensor`, also after a failure. */
bool new_tensor(int64_t ndim, const int64_t *shape, int32_t dtype, device where,
                torch_tensor **tensor, void **data);

void delete_tensor(torch_tensor *tensor);

bool is_on_gpu(device where);

/* FP32, FP16 or BF16, and -1 for any other. */
tbe_dtype float_type_of(int32_t torch_dtype);

#endif
