/* densetbe._native: the C API for Python, compiled against the library's own headers. */
#ifndef DENSETBE_BINDING_H
#define DENSETBE_BINDING_H

#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* a free-threaded Python has no stable ABI */
#define Py_LIMITED_API 0x030A0000
#endif
#include <Python.h>
#include <stdbool.h>
#include <tbe/file.h>
#include <tbe/optimizer.h>

/* All that any call takes or gives. Python passes a member as a keyword, and a struct as a dict of
 * its fields. What it leaves out is zero, which is the library's default. */
typedef struct call {
    tbe_layout *layout;
    tbe_buffer tables;
    tbe_context context;
    tbe_report report;
    tbe_batch batch;
    tbe_matrix output;
    tbe_const_matrix input;
    tbe_gradients gradients;
    tbe_sparse_gradient sparse;
    tbe_optimizer optimizer;
    const char *micro_batches; /* the results of pack_micro_batch, joined */
    int64_t num_micro_batches;
    const float *scale;
    tbe_norms *norms;
    tbe_layout_spec spec;
    tbe_table table;
    tbe_feature feature;
    tbe_file *file;
    tbe_open_options open;
    tbe_save_options save;
    PyObject *read_rows; /* borrowed; takes a table, a first row and a count, and gives bytes */
    tbe_pool *pool;
    tbe_dtype dtype;
    const char *path, *name;
    const int64_t *rows;
    int64_t index, num_rows, num_threads, num_ids, num_bags, first_byte, is_main_thread;
    size_t bytes;
    uint64_t seed;
    double first, second;  /* of a distribution */
    const char **strings;  /* the binding's copy of a list */
    PyThreadState *thread; /* set while the GIL is released */
} call;

/* Returns false after raising. Free `strings` in either case. */
bool read_call(call *c, PyObject *keywords);

/* The exception for a status, with the library's message; None for TBE_OK. */
PyObject *exception_for(tbe_status status);

/* Takes the GIL back if it was released. Returns false after raising. */
bool end_call(call *c, tbe_status status);

extern PyMethodDef functions[];
PyObject *shortcut(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *join(PyObject *module, PyObject *const *arguments, Py_ssize_t num_arguments);

/* A tbe_parallel_for_fn, whose `user` is the address of torch_parallel_for. */
void run_on_torch_threads(void *user, int64_t count, tbe_task_fn task, void *arg);

#endif
