/* Checks of a caller's buffers: their size, their device, and whether they may be written. */
#ifndef TBE_API_BUFFERS_H
#define TBE_API_BUFFERS_H

#include "core/backend.h"

typedef enum tbe_access { TBE_READ, TBE_WRITE } tbe_access;

/* Makes a buffer that tbe_buffer_free unmaps. False without memory. */
bool tbe_adopt_mapping(void *data, size_t bytes, tbe_access access, tbe_buffer *buffer);

/* Refuses memory that `reader` would fault on, as far as the back end can tell. NULL passes. */
tbe_status tbe_check_reach(const tbe_call *call, const void *data, tbe_reader reader,
                           const char *name);

tbe_status tbe_check_buffer(const tbe_call *call, tbe_buffer buffer, int64_t needed,
                            tbe_access access, const char *name);
tbe_status tbe_check_typed_buffer(const tbe_call *call, tbe_buffer buffer, int64_t needed,
                                  size_t element_bytes, tbe_access access, const char *name);

/* An optional pointer to FP32 on the layout's device. */
tbe_status tbe_check_device_float(const tbe_call *call, const void *value, const char *name);

tbe_status tbe_check_weights(const tbe_call *call, tbe_buffer weights, tbe_access access);

#endif
