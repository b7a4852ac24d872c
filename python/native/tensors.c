#include "tensors.h"

#define TOOL(index) PyTuple_GetItem(tools, index)

/* Whether function(argument), or function() for NULL, gives this very object. */
static bool gives(PyObject *function, PyObject *argument, PyObject *expected) {
    PyObject *answer =
        PyErr_Occurred() ? NULL : PyObject_CallFunctionObjArgs(function, argument, NULL);
    const bool is_expected = answer == expected;
    Py_XDECREF(answer);
    return is_expected;
}

bool is_watched(PyObject *tools) {
    bool is_idle = true;
    for (Py_ssize_t i = WATCHERS, end = PyTuple_Size(tools); is_idle && i < end; i += 2) {
        is_idle = gives(TOOL(i), NULL, TOOL(i + 1));
    }
    return !is_idle;
}

int64_t count_elements(const dl_tensor *t) {
    int64_t count = 1;
    for (int axis = 0; axis < t->ndim; axis++) {
        count *= t->shape[axis];
    }
    return count;
}

bool describe(PyObject *tools, PyObject *tensor, dl_tensor *t) {
    const dl_exchange_api *api = PyCapsule_GetPointer(TOOL(DLPACK), "dlpack_exchange_api");
    if (!api || api->major != 1 || api->describe(tensor, t) != 0) {
        PyErr_Clear();
        return false;
    }
    t->data = t->data ? t->data + t->byte_offset : NULL;
    return t->data || count_elements(t) == 0;
}

/* DLPack hides a pending negation. */
bool describe_plain(PyObject *tools, PyObject *object, dl_tensor *t) {
    const PyObject *type = (PyObject *)Py_TYPE(object);
    return (type == TOOL(TENSOR) || type == TOOL(PARAMETER)) &&
           gives(TOOL(IS_NEG), object, Py_False) && describe(tools, object, t);
}

int float_type(const dl_tensor *t) {
    const int type = t->bits == 32 ? TBE_FP32 : t->bits == 16 ? TBE_FP16 : -1;
    return t->code == DL_FLOAT ? type : t->code == DL_BFLOAT ? TBE_BF16 : -1;
}
