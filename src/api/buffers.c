/* The API's memory calls: sizes, and buffers that the library owns. */
#include "api/buffers.h"

#include <stdlib.h>

#include "api/arguments.h"
#include "core/formats.h"
#include "core/layout.h"
#include "cpu/backend.h"

/* Kept apart from tbe_buffer, whose data and bytes the caller may change. */
struct tbe_allocation {
    const tbe_backend *backend; /* NULL for a view */
    tbe_memory memory;
    bool is_read_only;
};

/* The owner of every read-only view, which has nothing to release. */
static struct tbe_allocation read_only_view = {.is_read_only = true};

tbe_buffer tbe_buffer_read_only(const void *data, size_t bytes) {
    return (tbe_buffer){(void *)data, bytes, &read_only_view};
}

bool tbe_adopt_mapping(void *data, size_t bytes, tbe_access access, tbe_buffer *buffer) {
    struct tbe_allocation *owner = calloc(1, sizeof *owner);
    if (owner) {
        *owner =
            (struct tbe_allocation){tbe_portable_backend(), {data, bytes, 0}, access == TBE_READ};
        *buffer = (tbe_buffer){data, bytes, owner};
    }
    return owner;
}

tbe_status tbe_check_reach(const tbe_call *call, const void *data, tbe_reader reader,
                           const char *name) {
    const tbe_backend *backend = call->layout->backend;
    return data && backend->check_reach ? backend->check_reach(call, data, reader, name) : TBE_OK;
}

tbe_status tbe_check_buffer(const tbe_call *call, tbe_buffer buffer, int64_t needed,
                            tbe_access access, const char *name) {
    if (access == TBE_WRITE && buffer.owner && buffer.owner->is_read_only) {
        return TBE_INVALID("%s is read-only, and this call writes to it", name);
    }
    const tbe_backend *maker = buffer.owner ? buffer.owner->backend : NULL;
    if (maker && maker->device != TBE_DEVICE_CPU &&
        call->layout->backend->device == TBE_DEVICE_CPU) {
        return TBE_INVALID("%s is GPU memory, and the layout is on the CPU", name);
    }
    TBE_TRY(tbe_check_memory(buffer.data, buffer.bytes, needed, name));
    return needed > 0 ? tbe_check_reach(call, buffer.data, TBE_DEVICE_READS, name) : TBE_OK;
}

tbe_status tbe_check_typed_buffer(const tbe_call *call, tbe_buffer buffer, int64_t needed,
                                  size_t element_bytes, tbe_access access, const char *name) {
    TBE_TRY(tbe_check_buffer(call, buffer, needed, access, name));
    return tbe_check_array(buffer.data, needed, element_bytes, name);
}

tbe_status tbe_check_device_float(const tbe_call *call, const void *value, const char *name) {
    TBE_TRY(tbe_check_array(value, value != NULL, sizeof(float), name));
    return tbe_check_reach(call, value, TBE_DEVICE_READS, name);
}

tbe_status tbe_check_weights(const tbe_call *call, tbe_buffer weights, tbe_access access) {
    return tbe_check_buffer(call, weights, call->layout->weights_bytes, access, "weights");
}

size_t tbe_weights_bytes(const tbe_layout *layout) {
    return layout ? (size_t)layout->weights_bytes : 0;
}

tbe_status tbe_gradient_bytes(const tbe_layout *layout, tbe_dtype dtype, size_t *bytes) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_pointer(bytes, "bytes"));
    TBE_TRY(tbe_check_float_dtype(dtype, "the gradient"));
    for (tbe_dtype other = 0; other < TBE_NUM_FORMATS && dtype != TBE_FP32; other++) {
        if (layout->formats >> other & 1 && other != dtype && !tbe_is_quantised(other)) {
            return TBE_INVALID("the gradient is %s, and must be FP32 or the tables' type, %s%s",
                               tbe_dtype_name(dtype), tbe_dtype_name(other),
                               layout->formats >> dtype & 1 ? ", if they all have it" : "");
        }
    }
    *bytes = (size_t)(layout->gradient_elements * tbe_dtype_bytes(dtype));
    return TBE_OK;
}

tbe_status tbe_workspace_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                               size_t *bytes) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_pointer(bytes, "bytes"));
    TBE_TRY(tbe_check_count(num_ids, 0, TBE_MAX_IDS, "num_ids"));
    TBE_TRY(tbe_check_count(num_bags, 0, TBE_MAX_BAGS, "num_bags"));
    int64_t needed = 0;
    TBE_TRY(layout->backend->workspace_bytes(layout, num_ids, num_bags, &needed));
    TBE_TRY(tbe_check_count(needed, 0, TBE_MAX_BYTES, "the workspace's size"));
    *bytes = (size_t)needed;
    return TBE_OK;
}

tbe_status tbe_buffer_alloc(const tbe_layout *layout, size_t bytes, tbe_buffer *buffer) {
    TBE_TRY(tbe_check_pointer(buffer, "buffer"));
    *buffer = (tbe_buffer){0};
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    if (bytes > (size_t)TBE_MAX_BYTES) {
        return TBE_FAIL(TBE_TOO_LARGE, "a buffer of %zu bytes is past the limit of %" PRId64, bytes,
                        TBE_MAX_BYTES);
    }
    if (bytes == 0) {
        return TBE_OK;
    }
    struct tbe_allocation *owner = calloc(1, sizeof *owner);
    if (!owner) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory for a buffer of %zu bytes", bytes);
    }
    *owner = (struct tbe_allocation){layout->backend, {NULL, bytes, layout->device_index}, false};
    const tbe_status status = layout->backend->allocate(&owner->memory);
    if (status != TBE_OK) {
        free(owner);
        return status;
    }
    *buffer = (tbe_buffer){owner->memory.data, bytes, owner};
    return TBE_OK;
}

void tbe_buffer_free(tbe_buffer *buffer) {
    if (!buffer) {
        return;
    }
    if (buffer->owner && buffer->owner != &read_only_view) {
        buffer->owner->backend->release(&buffer->owner->memory);
        free(buffer->owner);
    }
    *buffer = (tbe_buffer){0};
}
