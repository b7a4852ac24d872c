/* The module, its constants and its exceptions. */
#include "binding.h"

PyObject *exception_for(tbe_status status) {
    const int number = errno;
    PyObject *const types[] = {
        [TBE_INVALID_ARGUMENT] = PyExc_ValueError, [TBE_BAD_ID] = PyExc_IndexError,
        [TBE_BAD_OFFSETS] = PyExc_ValueError,      [TBE_VALUE_OVERFLOW] = PyExc_OverflowError,
        [TBE_TOO_LARGE] = PyExc_ValueError,        [TBE_OUT_OF_MEMORY] = PyExc_MemoryError,
        [TBE_BAD_FILE] = PyExc_ValueError,         [TBE_NOT_FINITE] = PyExc_FloatingPointError,
        [TBE_AMBIGUOUS_FILE] = PyExc_ValueError};
    if (status == TBE_OK) {
        return Py_NewRef(Py_None);
    }
    PyObject *type = (size_t)status < Py_ARRAY_LENGTH(types) ? types[status] : NULL;
    PyObject *message = PyUnicode_FromFormat("%s", tbe_last_error());
    /* By its number, an OSError becomes FileNotFoundError and the like. */
    return status == TBE_IO_ERROR
               ? PyObject_CallFunction(PyExc_OSError, "iN", number, message)
               : PyObject_CallFunction(type ? type : PyExc_RuntimeError, "N", message);
}

bool end_call(call *c, tbe_status status) {
    if (c->thread) {
        PyEval_RestoreThread(c->thread);
    }
    /* What a signal's handler has raised comes before the cancelled call's own error. */
    PyObject *exception = status == TBE_OK || PyErr_Occurred() ? NULL : exception_for(status);
    if (exception) {
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
        Py_DECREF(exception);
    }
    PyMem_Free(c->strings);
    return !PyErr_Occurred();
}

#define ADD(name) PyModule_AddIntConstant(module, #name, TBE_##name)

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "densetbe._native",
                                     .m_size = -1, .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (!module || PyModule_AddStringConstant(module, "VERSION", tbe_version()) || ADD(FP32) ||
        ADD(FP16) || ADD(BF16) || ADD(POOL_SUM) || ADD(POOL_MEAN) || ADD(POOL_NONE) ||
        ADD(DEVICE_CUDA) || ADD(HAS_PADDING_ID) || ADD(SGD) || ADD(ADAGRAD) ||
        ADD(ROWWISE_ADAGRAD) || ADD(ADAMW) || ADD(ROUND_STOCHASTIC) || ADD(ROUND_NEAREST) ||
        ADD(HAS_BETAS) || ADD(OVERWRITE) || ADD(ACCUMULATE) || ADD(MAX_TABLES) ||
        ADD(MAX_FEATURES) || ADD(MAX_IDS) || ADD(MAX_BAGS) || ADD(MAX_BLOCKS) || ADD(MAX_THREADS) ||
        ADD(FAULT_RECORD_BYTES) || ADD(ROWWISE_ADAM) || ADD(DECOUPLED_DECAY) ||
        ADD(MAX_MICRO_BATCHES) || ADD(INT8) || ADD(INT4) || ADD(HAS_DTYPE) ||
        ADD(HAS_BYTE_OFFSET) || ADD(POOL_MAX) || ADD(MAX_BAG_LENGTHS)) {
        Py_CLEAR(module);
    }
    return module;
}
