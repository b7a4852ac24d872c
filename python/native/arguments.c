/* From Python's keywords to a call. The compiler works out each field's place and type. */
#include "binding.h"

typedef enum kind { INT32, INT64, REAL, BUFFER, STRINGS, OBJECT, POINTER } kind;

/* clang-format off */
#define KIND(value) _Generic((value), int32_t: INT32, uint32_t: INT32, int64_t: INT64, \
    uint64_t: INT64, double: REAL, tbe_buffer: BUFFER, const char *const *: STRINGS, \
    PyObject *: OBJECT, float: (void)0, bool: (void)0, /* these two do not compile */ \
    default: POINTER)
#define F(member) {#member, offsetof(call, member), KIND(((call *)NULL)->member)}

static const struct field { const char *name; size_t offset; kind kind; } fields[] = {
    F(layout), F(tables), F(context.on_bad_id), F(context.workspace), F(context.pool),
    F(context.parallel_for_user), F(context.num_threads), F(context.stream), F(context.fault_record),
    F(batch.ids64), F(batch.ids32), F(batch.num_ids), F(batch.offsets64), F(batch.offsets32),
    F(batch.num_offsets), F(batch.sample_weights), F(batch.num_blocks), F(batch.block_bag_starts),
    F(batch.block_output_starts), F(batch.bag_lengths),
    F(output.dtype), F(output.data), F(output.bytes),
    F(output.row_stride), F(input.dtype), F(input.data), F(input.bytes), F(input.row_stride),
    F(gradients.dtype), F(gradients.tables), F(gradients.mode), F(gradients.sample_weights),
    F(gradients.num_sample_weights), F(sparse.starts), F(sparse.rows), F(sparse.values),
    F(optimizer.flags), F(optimizer.algorithm), F(optimizer.rounding), F(optimizer.seed),
    F(optimizer.learning_rate), F(optimizer.epsilon), F(optimizer.beta1), F(optimizer.beta2),
    F(optimizer.weight_decay), F(optimizer.gradient_scale), F(optimizer.steps),
    F(optimizer.momentum), F(optimizer.squares), F(optimizer.device_learning_rate),
    F(optimizer.skip), F(optimizer.per_table), F(micro_batches), F(num_micro_batches), F(scale),
    F(norms), F(spec.dtype), F(spec.tables), F(spec.num_tables),
    F(spec.features), F(spec.num_features), F(spec.device), F(spec.device_index),
    F(spec.table_names), F(table.flags), F(table.rows), F(table.width), F(table.padding_id),
    F(table.byte_offset), F(table.dtype), F(rows), F(num_rows),
    F(feature.pooling), F(feature.table), F(file), F(open.tables), F(open.num_tables),
    F(save.names), F(save.dtypes), F(save.num_tables), F(save.base), F(dtype), F(path), F(index),
    F(num_threads), F(num_ids), F(num_bags), F(is_main_thread), F(bytes), F(seed), F(first),
    F(second), F(read_rows), {NULL, 0, POINTER}};
/* clang-format on */

/* Takes over `number`, which may be NULL after an exception. */
static uint64_t bits_of(PyObject *number) {
    const uint64_t bits = number ? PyLong_AsUnsignedLongLongMask(number) : 0;
    Py_XDECREF(number);
    return bits;
}

/* Of a number, bytes, a handle, a tensor or a NumPy array. */
static uintptr_t address_of(PyObject *value) {
    if (PyLong_Check(value)) {
        return bits_of(Py_NewRef(value));
    }
    if (PyBytes_Check(value) || PyCapsule_CheckExact(value)) {
        return (uintptr_t)(PyBytes_Check(value) ? PyBytes_AsString(value)
                                                : PyCapsule_GetPointer(value, NULL));
    }
    if (PyObject_HasAttrString(value, "data_ptr")) {
        return bits_of(PyObject_CallMethod(value, "data_ptr", NULL));
    }
    PyObject *pointer = PyObject_GetAttrString(value, "ctypes");
    const uint64_t address = pointer ? bits_of(PyObject_GetAttrString(pointer, "data")) : 0;
    Py_XDECREF(pointer);
    return address;
}

static void store(call *c, const struct field *field, PyObject *value) {
    void *place = (char *)c + field->offset;
    if (field->kind == REAL) {
        *(double *)place = PyFloat_AsDouble(value);
    } else if (field->kind == INT32) {
        *(uint32_t *)place = (uint32_t)bits_of(Py_NewRef(value));
    } else if (field->kind == INT64) {
        *(uint64_t *)place = bits_of(Py_NewRef(value));
    } else if (field->kind == OBJECT) {
        *(PyObject **)place = value;
    } else if (field->kind == STRINGS) { /* a list of bytes */
        c->strings = PyMem_Calloc((size_t)PyList_Size(value), sizeof *c->strings);
        for (Py_ssize_t i = 0; c->strings && i < PyList_Size(value); i++) {
            c->strings[i] = PyBytes_AsString(PyList_GetItem(value, i));
        }
        *(const char *const **)place = c->strings ? c->strings : (void *)PyErr_NoMemory();
    } else if (field->kind == BUFFER && PyCapsule_CheckExact(value)) { /* the library's own */
        *(tbe_buffer *)place = *(tbe_buffer *)PyCapsule_GetPointer(value, NULL);
    } else {
        const uintptr_t address = address_of(value);
        memcpy(place, &address, sizeof address); /* a buffer, too, starts with its address */
        if (field->kind == BUFFER && !PyErr_Occurred()) {
            ((tbe_buffer *)place)->bytes = bits_of(PyObject_GetAttrString(value, "nbytes"));
        }
    }
}

/* `group` is the struct that this dict fills, or "" for the keywords themselves. */
/* NOLINTNEXTLINE(misc-no-recursion): one level deep */
static bool read_dict(call *c, PyObject *dict, const char *group) {
    const size_t length = strlen(group);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; dict && !PyErr_Occurred() && PyDict_Next(dict, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        const struct field *field = fields;
        while (!PyDict_Check(value) && field->name &&
               (strncmp(field->name, group, length) != 0 ||
                strcmp(field->name + length + (length > 0), name) != 0)) {
            field++;
        }
        if (PyDict_Check(value)) {
            read_dict(c, value, name);
        } else if (!field->name) {
            PyErr_Format(PyExc_TypeError, "the binding has no field %s.%s", group, name);
        } else if (value != Py_None) {
            store(c, field, value);
        }
    }
    return !PyErr_Occurred();
}

bool read_call(call *c, PyObject *keywords) {
#define SIZED(member) .member.struct_size = sizeof c->member
    *c = (call){SIZED(context), SIZED(report),
                SIZED(batch),   SIZED(output),
                SIZED(input),   SIZED(gradients),
                SIZED(sparse),  SIZED(optimizer),
                SIZED(spec),    SIZED(table),
                SIZED(feature), SIZED(open),
                SIZED(save),    .context.report = &c->report};
    const bool ok = read_dict(c, keywords, "");
    c->context.parallel_for = c->context.parallel_for_user ? run_on_torch_threads : NULL;
    c->gradients.sparse = c->sparse.starts.data ? &c->sparse : NULL;
    return ok;
}
