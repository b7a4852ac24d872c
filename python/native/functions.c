/* The library's functions that the package calls, and the handles that own their results. */
#include "binding.h"

#include <stdlib.h>

static void free_layout(PyObject *handle) {
    tbe_layout_destroy(PyCapsule_GetPointer(handle, NULL));
}

static void free_memory(PyObject *handle) {
    tbe_buffer_free(PyCapsule_GetPointer(handle, NULL));
    PyMem_Free(PyCapsule_GetPointer(handle, NULL));
}

/* (handle, address, bytes). The memory lasts as long as the handle. */
static PyObject *own_memory(tbe_buffer buffer) {
    tbe_buffer *kept = PyMem_Malloc(sizeof *kept);
    if (!kept) {
        tbe_buffer_free(&buffer);
        return PyErr_NoMemory();
    }
    *kept = buffer;
    return Py_BuildValue("NNn", PyCapsule_New(kept, NULL, free_memory),
                         PyLong_FromVoidPtr(buffer.data), buffer.bytes);
}

/* Lets Ctrl-C, or any signal whose handler raises, cancel a save. */
static int32_t run_signal_handlers(void *thread, int64_t Py_UNUSED(done), int64_t Py_UNUSED(all)) {
    PyEval_RestoreThread(thread);
    const int has_raised = PyErr_CheckSignals();
    PyEval_SaveThread();
    return has_raised;
}

/* Python gives bytes of its own. A view of `rows` could outlive them, in a traceback. */
static int32_t read_rows_in_python(void *user, int64_t table, int64_t first_row, int64_t num_rows,
                                   void *rows, size_t bytes) {
    const call *c = user;
    PyEval_RestoreThread(c->thread);
    PyObject *given = PyObject_CallFunction(c->read_rows, "LLL", table, first_row, num_rows);
    const bool fits = given && PyBytes_Size(given) == (Py_ssize_t)bytes;
    if (fits) {
        memcpy(rows, PyBytes_AsString(given), bytes);
    } else if (!PyErr_Occurred()) {
        PyErr_Format(PyExc_ValueError, "read_rows must give %zu bytes", bytes);
    }
    Py_XDECREF(given);
    PyEval_SaveThread();
    return !fits;
}

static tbe_status save_file(call *c) {
    c->save.progress = c->is_main_thread ? run_signal_handlers : NULL; /* no other runs handlers */
    c->save.progress_user = c->thread;
    if (c->read_rows) {
        return tbe_file_save_from(c->path, c->layout, read_rows_in_python, c, c->dtype, &c->save,
                                  &c->context);
    }
    return tbe_file_save(c->path, c->layout, c->tables, c->dtype, &c->save, &c->context);
}

/* What a tbe_micro_batch points to. */
typedef struct packed_micro_batch {
    tbe_batch batch;
    tbe_const_matrix upstream;
} packed_micro_batch;

static PyObject *pack_batch_and_input(const call *c) {
    const packed_micro_batch packed = {c->batch, c->input};
    return PyBytes_FromStringAndSize((const char *)&packed, sizeof packed);
}

/* The fused step, or else the norms of its gradient. */
static tbe_status run_micro_batches(call *c, bool updates) {
    const int64_t count = c->num_micro_batches;
    const packed_micro_batch *packed = (const void *)c->micro_batches;
    tbe_micro_batch *list = calloc((size_t)count, sizeof *list);
    if (!list) {
        PyEval_RestoreThread(c->thread);
        c->thread = NULL;
        PyErr_NoMemory();
        return TBE_OUT_OF_MEMORY;
    }
    for (int64_t i = 0; i < count; i++) {
        list[i] = (tbe_micro_batch){&packed[i].batch, &packed[i].upstream};
    }
    const tbe_status status =
        updates ? tbe_fused_step(c->layout, c->tables, list, count, &c->optimizer, &c->context)
                : tbe_gradient_norms_with_weights(c->layout, c->tables, list, count, c->scale,
                                                  c->norms, &c->context);
    free(list);
    return status;
}

/* A Python function. A LONG one releases the GIL. The last arguments are Py_BuildValue's. */
enum { QUICK, LONG };
#define BIND(name, length, work, ...)                                                              \
    static PyObject *name(PyObject *Py_UNUSED(m), PyObject *Py_UNUSED(a), PyObject *keywords) {    \
        call c;                                                                                    \
        const bool is_read = read_call(&c, keywords);                                              \
        c.thread = is_read && (length) == LONG ? PyEval_SaveThread() : NULL;                       \
        return end_call(&c, is_read ? (work) : TBE_OK) ? Py_BuildValue(__VA_ARGS__) : NULL;        \
    }
#define BYTES_OF(value) "N", PyBytes_FromStringAndSize((const char *)&(value), sizeof(value))
#define LAYOUT "NN", PyCapsule_New(c.layout, NULL, free_layout), own_memory(c.tables)

BIND(pack_table, QUICK, TBE_OK, BYTES_OF(c.table))
BIND(pack_feature, QUICK, TBE_OK, BYTES_OF(c.feature))
BIND(pack_call, QUICK, TBE_OK, BYTES_OF(c))
BIND(pack_micro_batch, QUICK, TBE_OK, "N", pack_batch_and_input(&c))
BIND(create_layout, LONG, tbe_layout_create(&c.spec, &c.layout), LAYOUT)
BIND(backend_name, QUICK, TBE_OK, "s", tbe_backend_name(c.layout))
BIND(locate_table, QUICK, tbe_locate_table(c.layout, c.index, &c.first_byte, NULL), "L",
     c.first_byte)
BIND(row_bytes, QUICK, tbe_row_bytes(c.dtype, c.table.width, &c.bytes), "n", c.bytes)
BIND(allocate, LONG, tbe_buffer_alloc(c.layout, c.bytes, &c.tables), "N", own_memory(c.tables))
BIND(create_pool, LONG, tbe_pool_create(c.num_threads, &c.pool), "N",
     PyCapsule_New(c.pool, NULL, NULL))

BIND(init_uniform, LONG,
     tbe_init_uniform(c.layout, c.tables, TBE_ALL_TABLES, c.seed, (float)c.first, (float)c.second,
                      &c.context),
     "")
BIND(init_normal, LONG,
     tbe_init_normal(c.layout, c.tables, TBE_ALL_TABLES, c.seed, (float)c.first, (float)c.second,
                     &c.context),
     "")
BIND(import_table, LONG, tbe_import_table(c.layout, c.tables, c.index, &c.input, &c.context), "")
BIND(export_table, LONG, tbe_export_table(c.layout, c.tables, c.index, &c.output, &c.context), "")
BIND(import_rows, LONG,
     tbe_import_rows(c.layout, c.tables, c.index, c.rows, c.num_rows, &c.input, &c.context), "")
BIND(export_rows, LONG,
     tbe_export_rows(c.layout, c.tables, c.index, c.rows, c.num_rows, &c.output, &c.context), "")

BIND(forward, LONG, tbe_forward(c.layout, c.tables, &c.batch, &c.output, &c.context), "L",
     c.report.skipped_ids)
BIND(backward, LONG, tbe_backward(c.layout, c.tables, &c.batch, &c.input, &c.gradients, &c.context),
     "")
BIND(step, LONG, tbe_step(c.layout, c.tables, &c.gradients, &c.optimizer, &c.context), "")
BIND(fused_step, LONG, run_micro_batches(&c, true), "")
BIND(gradient_norms, LONG, run_micro_batches(&c, false), "")
/* It gives the record's exception, and does not raise it. */
BIND(read_faults, LONG, (tbe_read_faults(c.layout, &c.context), TBE_OK), "NLLLL",
     exception_for(c.report.status), c.report.skipped_ids, c.report.table, c.report.feature,
     c.report.valid_max)

BIND(workspace_bytes, QUICK, tbe_workspace_bytes(c.layout, c.num_ids, c.num_bags, &c.bytes), "n",
     c.bytes)
BIND(fused_workspace_bytes, QUICK,
     tbe_fused_workspace_bytes(c.layout, c.num_micro_batches, c.num_ids, c.num_bags, &c.bytes), "n",
     c.bytes)
BIND(size_sparse_gradient, QUICK, tbe_size_sparse_gradient(c.layout, c.num_ids, &c.sparse), "nn",
     c.sparse.rows.bytes / sizeof(int64_t), c.sparse.values.bytes / sizeof(float))
BIND(size_optimizer, QUICK, tbe_size_optimizer(c.layout, &c.optimizer), "{snsn}", "momentum",
     c.optimizer.momentum.bytes / sizeof(float), "squares",
     c.optimizer.squares.bytes / sizeof(float))

BIND(open_file, LONG, tbe_file_open(c.path, &c.open, &c.file), "N",
     PyCapsule_New(c.file, NULL, NULL))
BIND(close_file, LONG, (tbe_file_close(c.file), TBE_OK), "")
BIND(file_summary, QUICK,
     tbe_file_summary(c.file, &c.spec.num_tables, &c.spec.num_features, &c.dtype), "LLi",
     c.spec.num_tables, c.spec.num_features, c.dtype)
BIND(file_table, QUICK, tbe_file_table(c.file, c.index, &c.table, &c.name, &c.dtype), "sLLILi",
     c.name, c.table.rows, c.table.width, c.table.flags, c.table.padding_id, c.dtype)
BIND(file_feature, QUICK, tbe_file_feature(c.file, c.index, &c.feature), "Li", c.feature.table,
     c.feature.pooling)
BIND(verify_table, LONG, tbe_file_verify(c.file, c.index), "")
BIND(map_file, LONG, tbe_file_map(c.file, &c.spec, &c.layout, &c.tables), LAYOUT)
BIND(map_file_writable, LONG, tbe_file_map_writable(c.file, &c.spec, &c.layout, &c.tables), LAYOUT)
BIND(load_file, LONG, tbe_file_load(c.file, &c.spec, &c.layout, &c.tables, &c.context), LAYOUT)
BIND(save, LONG, save_file(&c), "")

/* clang-format off */
#define AS(name, flags) {#name, (PyCFunction)(void (*)(void))(name), flags, NULL}
#define F(name) AS(name, METH_VARARGS | METH_KEYWORDS)
PyMethodDef functions[] = {
    F(pack_table), F(pack_feature), F(pack_call), F(create_layout), F(backend_name), F(allocate),
    F(locate_table), F(create_pool), F(init_uniform), F(init_normal), F(import_table), F(forward),
    F(export_table), F(backward), F(step), F(read_faults), F(workspace_bytes), F(size_optimizer),
    F(size_sparse_gradient), F(open_file), F(file_summary), F(file_table), F(file_feature),
    F(close_file), F(map_file), F(load_file), F(save), F(pack_micro_batch), F(fused_step),
    F(gradient_norms), F(fused_workspace_bytes), F(row_bytes), F(import_rows), F(export_rows),
    F(verify_table), F(map_file_writable), AS(shortcut, METH_FASTCALL), AS(join, METH_FASTCALL), {0}};
/* clang-format on */
