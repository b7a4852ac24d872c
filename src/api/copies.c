/* The API's copies between a buffer and host memory. */
#include "api/arguments.h"
#include "api/buffers.h"
#include "api/context.h"
#include "core/layout.h"

static tbe_status copy_range(const tbe_layout *layout, tbe_buffer buffer, size_t start,
                             tbe_access access, void *host, size_t bytes,
                             const tbe_context *context) {
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    const int64_t end = tbe_checked_size((int64_t)start, 1, (int64_t)bytes);
    TBE_TRY(tbe_check_buffer(&call, buffer, end, access, "buffer"));
    if (bytes == 0) {
        return TBE_OK;
    }
    TBE_TRY(tbe_check_pointer(host, access == TBE_WRITE ? "source" : "target"));
    char *inside = (char *)buffer.data + start;
    return access == TBE_WRITE ? layout->backend->copy(&call, inside, host, bytes)
                               : layout->backend->copy(&call, host, inside, bytes);
}

tbe_status tbe_buffer_write(const tbe_layout *layout, tbe_buffer buffer, size_t start,
                            const void *source, size_t bytes, const tbe_context *context) {
    return copy_range(layout, buffer, start, TBE_WRITE, (void *)source, bytes, context);
}

tbe_status tbe_buffer_read(const tbe_layout *layout, tbe_buffer buffer, size_t start, void *target,
                           size_t bytes, const tbe_context *context) {
    return copy_range(layout, buffer, start, TBE_READ, target, bytes, context);
}
