/* Joins a packed module's inputs into one batch, for plain tensors on the CPU. It gives None for
 * anything else, bad input included: torch/_pack/joining.py then joins it, or names the fault.
 *
 * It takes the tools, a byte for each feature, and a list of the features' items. It gives the ids,
 * the offsets or None, whether an item has per-sample weights, a list of the batch sizes, and a
 * list of the bag lengths or None. */
#include "tensors.h"

/* The bits of a feature's byte. */
enum { IS_BAG = 1, HAS_LAST_OFFSET = 2, TAKES_WEIGHTS = 4 };

typedef struct item {
    dl_tensor ids, offsets; /* the offsets' ndim is 0 where there are none */
    int64_t num_ids, num_bags, length;
} item;

typedef struct totals {
    int64_t num_ids, num_bags;
    bool needs_offsets, has_weights;
} totals;

static int64_t stride_of(const dl_tensor *t, int axis) {
    return t->strides ? t->strides[axis] : axis + 1 < t->ndim ? t->shape[axis + 1] : 1;
}

static int64_t index_at(const dl_tensor *t, int64_t element) {
    return t->bits == 64 ? ((const int64_t *)t->data)[element]
                         : ((const int32_t *)t->data)[element];
}

static bool is_contiguous(const dl_tensor *t) {
    int64_t expected = 1;
    for (int axis = t->ndim - 1; t->strides && axis >= 0; expected *= t->shape[axis--]) {
        if (t->shape[axis] > 1 && t->strides[axis] != expected) {
            return false;
        }
    }
    return true;
}

static bool read_indices(PyObject *tools, PyObject *object, dl_tensor *t) {
    return describe_plain(tools, object, t) && t->device_type == DL_CPU && holds_indices(t) &&
           (uintptr_t)t->data % (t->bits / 8) == 0 && (t->ndim <= 2 || is_contiguous(t));
}

static bool are_weights_of(PyObject *tools, PyObject *object, const dl_tensor *ids) {
    dl_tensor t;
    return describe_plain(tools, object, &t) && t.device_type == DL_CPU && float_type(&t) >= 0 &&
           t.ndim == ids->ndim &&
           memcmp(t.shape, ids->shape, sizeof *t.shape * (size_t)t.ndim) == 0;
}

static bool read_bags(PyObject *tools, PyObject *offsets, int kind, item *it) {
    if (offsets == Py_None) {
        it->num_bags = it->ids.ndim == 2 ? it->ids.shape[0] : -1;
        it->length = it->ids.ndim == 2 ? it->ids.shape[1] : -1;
    } else if (it->ids.ndim == 1 && read_indices(tools, offsets, &it->offsets) &&
               it->offsets.ndim == 1) {
        it->num_bags = it->offsets.shape[0] - (kind & HAS_LAST_OFFSET ? 1 : 0);
    }
    return it->num_bags > 0;
}

static bool read_item(PyObject *tools, PyObject *given, int kind, item *it, totals *all) {
    PyObject *parts[] = {given, Py_None, Py_None};
    if (PyTuple_CheckExact(given) && (kind & IS_BAG)) {
        const Py_ssize_t count = PyTuple_Size(given);
        for (Py_ssize_t i = 0; i < count && count <= 3; i++) {
            parts[i] = PyTuple_GetItem(given, i);
        }
    }
    if (!read_indices(tools, parts[0], &it->ids)) {
        return false;
    }
    it->num_ids = count_elements(&it->ids);
    if (!(kind & IS_BAG)) {
        it->num_bags = it->num_ids;
        it->length = 1;
    } else if (!read_bags(tools, parts[1], kind, it)) {
        return false;
    }
    if (it->num_ids > TBE_MAX_IDS - all->num_ids || it->num_bags >= TBE_MAX_BAGS - all->num_bags) {
        return false;
    }
    all->num_ids += it->num_ids;
    all->num_bags += it->num_bags;
    all->needs_offsets |= parts[1] != Py_None;
    all->has_weights |= parts[2] != Py_None;
    return parts[2] == Py_None ||
           ((kind & TAKES_WEIGHTS) && are_weights_of(tools, parts[2], &it->ids));
}

/* Half as many bytes to write, and to read in each pass. False if an id does not fit. */
static bool narrow(int32_t *restrict target, const int64_t *restrict source, int64_t count) {
    uint64_t seen = 0;
    for (int64_t i = 0; i < count; i++) {
        seen |= (uint64_t)source[i] + 0x80000000U;
        target[i] = (int32_t)source[i];
    }
    return seen >> 32 == 0;
}

/* From a tensor that is not empty. False if a value does not fit. */
static bool copy_indices(const dl_tensor *t, int32_t *target) {
    const int64_t count = count_elements(t);
    if (is_contiguous(t)) {
        return t->bits == 64 ? narrow(target, (const void *)t->data, count)
                             : memcpy(target, t->data, (size_t)count * sizeof *target) != NULL;
    }
    bool fits = true;
    for (int64_t done = 0, row = 0; done < count; row++) {
        const int64_t first = t->ndim == 2 ? row * stride_of(t, 0) : 0;
        const int64_t stride = stride_of(t, t->ndim - 1);
        for (int64_t i = 0; i < t->shape[t->ndim - 1]; i++, done++) {
            const int64_t value = index_at(t, first + i * stride);
            target[done] = (int32_t)value;
            fits &= target[done] == value;
        }
    }
    return fits;
}

/* False unless the item's own offsets ascend from 0, and stay within its ids or end with them. It
 * also writes the end of the last bag. Each loop is plain enough for the compiler to vectorise. */
static bool write_offsets(const item *it, int64_t first_id, int32_t *target) {
    const int64_t num_bags = it->num_bags;
    if (it->offsets.ndim == 0) {
        const int64_t length = it->length;
        for (int64_t bag = 0; bag <= num_bags; bag++) {
            target[bag] = (int32_t)(first_id + bag * length);
        }
        return true;
    }
    target[num_bags] = (int32_t)it->num_ids; /* unless the item has its own */
    if (!copy_indices(&it->offsets, target) || target[0] != 0 || target[num_bags] != it->num_ids) {
        return false;
    }
    int decreases = 0;
    for (int64_t bag = 0; bag < num_bags; bag++) {
        decreases |= target[bag] > target[bag + 1];
    }
    for (int64_t bag = 0; !decreases && bag <= num_bags; bag++) {
        target[bag] += (int32_t)first_id;
    }
    return !decreases;
}

static bool fill(const item *items, Py_ssize_t count, int32_t *ids, int32_t *offsets) {
    int64_t first_id = 0;
    for (const item *it = items; it < items + count; first_id += it++->num_ids) {
        if (it->num_ids > 0 && !copy_indices(&it->ids, ids + first_id)) {
            return false;
        }
        if (offsets && !write_offsets(it, first_id, offsets)) {
            return false;
        }
        offsets = offsets ? offsets + it->num_bags : NULL;
    }
    return true;
}

static PyObject *new_indices(PyObject *tools, int64_t count, int32_t **data) {
    dl_tensor t;
    PyObject *tensor = PyObject_CallFunction(PyTuple_GetItem(tools, EMPTY_ON_CPU), "(L)(i)O", count,
                                             1, PyTuple_GetItem(tools, ID_DTYPE));
    if (!tensor || !describe(tools, tensor, &t)) {
        PyErr_Clear(); /* out of memory, which the other way reports */
        Py_XDECREF(tensor);
        return NULL;
    }
    *data = (int32_t *)t.data;
    return tensor;
}

static PyObject *list_counts(const item *items, Py_ssize_t count, bool of_lengths) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(of_lengths ? items[i].length : items[i].num_bags);
        if (!number || PyList_SetItem(list, i, number) != 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static PyObject *join_items(PyObject *tools, const item *items, Py_ssize_t count, totals all) {
    int32_t *id_data = NULL;
    int32_t *offset_data = NULL;
    PyObject *ids = new_indices(tools, all.num_ids, &id_data);
    PyObject *offsets =
        all.needs_offsets ? new_indices(tools, all.num_bags + 1, &offset_data) : Py_NewRef(Py_None);
    if (!ids || !offsets || !fill(items, count, id_data, offset_data)) {
        Py_XDECREF(ids);
        Py_XDECREF(offsets);
        return NULL;
    }
    return Py_BuildValue("NNNNN", ids, offsets, PyBool_FromLong(all.has_weights),
                         list_counts(items, count, false),
                         all.needs_offsets ? Py_NewRef(Py_None) : list_counts(items, count, true));
}

PyObject *join(PyObject *Py_UNUSED(module), PyObject *const *a, Py_ssize_t num_arguments) {
    if (num_arguments != 3 || !PyBytes_CheckExact(a[1]) || !PyList_CheckExact(a[2]) ||
        PyBytes_Size(a[1]) != PyList_Size(a[2])) {
        return PyErr_Format(PyExc_TypeError, "join takes the tools, bytes, and as long a list");
    }
    const char *kinds = PyBytes_AsString(a[1]);
    const Py_ssize_t count = PyList_Size(a[2]);
    item *items = is_watched(a[0]) ? NULL : PyMem_Calloc((size_t)count, sizeof *items);
    totals all = {.needs_offsets = count > TBE_MAX_BAG_LENGTHS};
    bool is_usual = items != NULL;
    for (Py_ssize_t i = 0; is_usual && i < count; i++) {
        PyObject *given = PyList_GetItem(a[2], i);
        is_usual = given == Py_None || read_item(a[0], given, kinds[i], &items[i], &all);
    }
    PyObject *joined = is_usual && all.num_ids > 0 ? join_items(a[0], items, count, all) : NULL;
    PyMem_Free(items);
    return joined || PyErr_Occurred() ? joined : Py_NewRef(Py_None);
}
