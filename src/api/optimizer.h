/* Checks of a caller's optimizer: its settings and its state. */
#ifndef TBE_API_OPTIMIZER_H
#define TBE_API_OPTIMIZER_H

#include "core/backend.h"

/* Fills in all of `update` but its gradient. */
tbe_status tbe_read_update(const tbe_call *call, tbe_buffer weights, const tbe_optimizer *source,
                           tbe_update *update);

#endif
