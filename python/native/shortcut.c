/* A forward straight from PyTorch's tensors, on the CPU or a GPU. Its arguments, and the plan that
 * torch/_passes/shortcut.py makes, are in the order of these two lists. */
#include "tensors.h"

/* clang-format off */
enum { TOOLS, SPEC, OUTPUT_TYPE, SKIPS, TABLES, IDS, OFFSETS, SCALES, SIZES, LENGTHS,
       NUM_ARGUMENTS };
enum { CALL, NUM_WEIGHTS, WIDTHS, IS_POOLED, WIDTH, FEW_ELEMENTS, OUTPUT_DTYPE, STRIDES,
       QUICK_EMPTY, EMPTY, BEFORE, AFTER };
/* clang-format on */
#define PLAN(index) PyTuple_GetItem(plan, index)
#define NUMBER(index) PyLong_AsLong(PLAN(index))

/* The library's arrays of shapes, each with room for a number more than the features. */
typedef struct shapes {
    int64_t *lengths, *bag_starts, *output_starts;
} shapes;

/* It must be flat, contiguous, not empty, and on the tables' device. */
static bool read_tensor(PyObject *const *a, int which, dl_tensor *all) {
    dl_tensor *t = &all[which];
    return describe_plain(a[TOOLS], a[which], t) && t->data && t->ndim == 1 &&
           (!t->strides || t->strides[0] == 1) && t->device_type == all[TABLES].device_type &&
           t->device_id == all[TABLES].device_id;
}

static bool read_indices(const dl_tensor *t, const int64_t **wide, const int32_t **narrow,
                         int64_t *count) {
    *wide = t->bits == 64 ? (void *)t->data : NULL;
    *narrow = t->bits == 32 ? (void *)t->data : NULL;
    *count = t->shape[0];
    return holds_indices(t) && *count <= TBE_MAX_IDS;
}

/* Bytes count as TBE_INT8. They hold tables whose formats are in the spec. */
static int weights_type(const dl_tensor *t) {
    return t->code == DL_UINT && t->bits == 8 ? TBE_INT8 : float_type(t);
}

/* From a list with a count for each feature. Returns their sum, or -1. */
static int64_t read_counts(PyObject *list, int64_t features, int64_t *counts) {
    int64_t sum = PyList_CheckExact(list) && PyList_Size(list) == features ? 0 : -1;
    for (int64_t f = 0; f < features && sum >= 0; f++) {
        counts[f] = PyLong_AsLongLong(PyList_GetItem(list, f));
        sum = counts[f] < 0 || counts[f] > TBE_MAX_IDS ? -1 : sum + counts[f];
    }
    return sum;
}

/* A variable batch with a block for each feature. Returns its output's elements, or -1. */
static int64_t read_blocks(PyObject *sizes, PyObject *widths, const shapes *s, tbe_batch *b) {
    const int64_t features = PyTuple_Size(widths);
    const int64_t bags = read_counts(sizes, features, s->bag_starts + 1);
    if (bags < 0 || bags > TBE_MAX_BAGS || (!b->bag_lengths && bags != b->num_offsets - 1)) {
        return -1;
    }
    s->bag_starts[0] = s->output_starts[0] = 0;
    for (int64_t f = 0; f < features; f++) {
        const int64_t width = PyLong_AsLong(PyTuple_GetItem(widths, f));
        s->output_starts[f + 1] = s->output_starts[f] + s->bag_starts[f + 1] * width;
        s->bag_starts[f + 1] += s->bag_starts[f];
    }
    b->num_blocks = features;
    b->block_bag_starts = s->bag_starts;
    b->block_output_starts = s->output_starts;
    return s->output_starts[features];
}

/* Returns the output's rows, or the elements of a flat one. It declines with less than 1. */
static int64_t read_batch(PyObject *const *a, PyObject *plan, const dl_tensor *t, const shapes *s,
                          tbe_batch *b) {
    const int64_t features = PyTuple_Size(PLAN(WIDTHS));
    int64_t count = 0; /* of ids with fixed-length bags, and otherwise of bags */
    int64_t per_sample = features;
    if (!read_indices(&t[IDS], &b->ids64, &b->ids32, &b->num_ids) ||
        (t[SCALES].data &&
         (float_type(&t[SCALES]) != TBE_FP32 || t[SCALES].shape[0] != b->num_ids))) {
        return -1;
    }
    b->sample_weights = (void *)t[SCALES].data;
    if (a[LENGTHS] != Py_None) {
        b->bag_lengths = s->lengths;
        count = b->num_ids;
        per_sample = read_counts(a[LENGTHS], features, s->lengths);
    } else if (read_indices(&t[OFFSETS], &b->offsets64, &b->offsets32, &b->num_offsets)) {
        count = b->num_offsets - 1;
    }
    if (count < 1 || per_sample < 1) {
        return -1;
    }
    if (a[SIZES] != Py_None) {
        return read_blocks(a[SIZES], PLAN(WIDTHS), s, b);
    }
    return count % per_sample != 0 ? -1 : NUMBER(IS_POOLED) ? count / per_sample : b->num_ids;
}

static PyObject *new_output(PyObject *plan, int64_t count, bool is_flat) {
    if (is_flat) {
        return count < NUMBER(FEW_ELEMENTS) ? PyObject_CallFunction(PLAN(QUICK_EMPTY), "(L)(i)O",
                                                                    count, 1, PLAN(OUTPUT_DTYPE))
                                            : PyObject_CallFunction(PLAN(EMPTY), "((L))", count);
    }
    return count < NUMBER(FEW_ELEMENTS) / NUMBER(WIDTH)
               ? PyObject_CallFunction(PLAN(QUICK_EMPTY), "(LO)OO", count, PLAN(WIDTH),
                                       PLAN(STRIDES), PLAN(OUTPUT_DTYPE))
               : PyObject_CallFunction(PLAN(EMPTY), "((LO))", count, PLAN(WIDTH));
}

/* Fills in the call. Returns its output, or NULL to decline or after raising. */
static PyObject *prepare(PyObject *const *a, PyObject *plan, const dl_tensor *t, const shapes *s,
                         call *c) {
    memcpy(c, PyBytes_AsString(PLAN(CALL)), sizeof *c);
    const int64_t count = read_batch(a, plan, t, s, &c->batch);
    if (t[TABLES].shape[0] != NUMBER(NUM_WEIGHTS) || count < 1) {
        return NULL;
    }
    c->tables = (tbe_buffer){t[TABLES].data, (size_t)t[TABLES].shape[0] * t[TABLES].bits / 8, NULL};
    c->context.report = &c->report;

    PyObject *threads_or_stream = PyObject_CallNoArgs(PLAN(BEFORE));
    const bool declines = !threads_or_stream || threads_or_stream == Py_None;
    if (!declines && c->context.parallel_for) {
        c->context.num_threads = Py_MIN(PyLong_AsLong(threads_or_stream), TBE_MAX_THREADS);
    } else if (!declines) {
        c->context.stream = PyLong_AsVoidPtr(threads_or_stream);
    }
    Py_XDECREF(threads_or_stream);
    return declines ? NULL : new_output(plan, count, a[SIZES] != Py_None);
}

static PyObject *run(PyObject *const *a, PyObject *plan, const dl_tensor *inputs, const shapes *s) {
    call c;
    dl_tensor t;
    PyObject *output = prepare(a, plan, inputs, s, &c);
    if (!output || !describe(a[TOOLS], output, &t)) {
        if (PyErr_ExceptionMatches(PyExc_RuntimeError)) {
            PyErr_Clear(); /* out of memory, for which the operator makes room */
        }
        Py_XDECREF(output);
        return NULL;
    }
    c.output.data = t.data;
    c.output.bytes = (size_t)count_elements(&t) * t.bits / 8;
    c.thread = PyEval_SaveThread();
    /* A GPU's count of skipped ids is not yet known, and so never 0. */
    if (end_call(&c, tbe_forward(c.layout, c.tables, &c.batch, &c.output, &c.context)) &&
        c.report.skipped_ids != 0) {
        Py_XDECREF(PyObject_CallFunction(PLAN(AFTER), "L", c.report.skipped_ids));
    }
    if (PyErr_Occurred()) {
        Py_CLEAR(output);
    }
    return output;
}

static PyObject *run_with_room(PyObject *const *a, PyObject *plan, const dl_tensor *inputs) {
    if (a[SIZES] == Py_None && a[LENGTHS] == Py_None) {
        return run(a, plan, inputs, &(shapes){0});
    }
    const Py_ssize_t each = PyTuple_Size(PLAN(WIDTHS)) + 1;
    int64_t *room = PyMem_Malloc(3 * (size_t)each * sizeof *room);
    PyObject *output =
        room ? run(a, plan, inputs, &(shapes){room, room + each, room + 2 * each}) : NULL;
    PyMem_Free(room);
    return output;
}

PyObject *shortcut(PyObject *Py_UNUSED(module), PyObject *const *a, Py_ssize_t count) {
    dl_tensor t[NUM_ARGUMENTS] = {0};
    PyObject *plan = NULL;
    if (count == NUM_ARGUMENTS && !is_watched(a[TOOLS]) && read_tensor(a, TABLES, t) &&
        weights_type(&t[TABLES]) >= 0 &&
        (t[TABLES].device_type == DL_CPU || t[TABLES].device_type == DL_CUDA) &&
        read_tensor(a, IDS, t) && (a[LENGTHS] != Py_None || read_tensor(a, OFFSETS, t)) &&
        (a[SCALES] == Py_None || read_tensor(a, SCALES, t))) {
        plan = PyObject_CallFunction(PyTuple_GetItem(a[TOOLS], FIND_PLAN), "OOOii", a[SPEC],
                                     a[OUTPUT_TYPE], a[SKIPS], weights_type(&t[TABLES]),
                                     t[TABLES].device_type == DL_CUDA ? t[TABLES].device_id : -1);
    }
    PyObject *output = plan && plan != Py_None ? run_with_room(a, plan, t) : NULL;
    Py_XDECREF(plan);
    return output || PyErr_Occurred() ? output : Py_NewRef(Py_None);
}
