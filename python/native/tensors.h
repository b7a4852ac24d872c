/* PyTorch's tensors, for the short cuts. They know PyTorch only by the objects that
 * torch/_passes/shortcut.py hands over in `tools`, a tuple that this list indexes. */
#ifndef DENSETBE_TENSORS_H
#define DENSETBE_TENSORS_H

#include "binding.h"
#include "dlpack.h"

enum { TENSOR, PARAMETER, DLPACK, IS_NEG, FIND_PLAN, EMPTY_ON_CPU, ID_DTYPE, WATCHERS };

/* Whether a tracer, a mode or the profiler has to see PyTorch's operators. */
bool is_watched(PyObject *tools);

/* False for one that has no memory to read, such as a sparse one. An empty one may have no data. */
bool describe(PyObject *tools, PyObject *tensor, dl_tensor *t);

/* The same for a caller's object, which must be a plain tensor whose memory holds its values. */
bool describe_plain(PyObject *tools, PyObject *object, dl_tensor *t);

int64_t count_elements(const dl_tensor *t);

/* Its tbe_dtype, or -1. */
int float_type(const dl_tensor *t);

static inline bool holds_indices(const dl_tensor *t) {
    return t->code == DL_INT && (t->bits == 32 || t->bits == 64);
}

#endif
