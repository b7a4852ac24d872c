#ifndef TBE_CORE_MEMORY_H
#define TBE_CORE_MEMORY_H

#include "tbe/tbe.h"

typedef enum tbe_access { TBE_READ, TBE_WRITE } tbe_access;

tbe_status tbe_check_buffer(tbe_buffer buffer, int64_t needed, tbe_access access, const char *name);
tbe_status tbe_check_weights(const tbe_layout *layout, tbe_buffer weights, tbe_access access);

#endif
