/* Checks a caller's batch against a layout, as far as that needs no look at ids or offsets. */
#ifndef TBE_API_BATCH_H
#define TBE_API_BATCH_H

#include "core/layout.h"

/* The lookup is complete once it has been through tbe_place_fixed_bags as well. */
tbe_status tbe_read_batch(const tbe_call *call, const tbe_batch *source, tbe_lookup *lookup);

/* Checks that `matrix` has the shape of this batch's output, and sets lookup->row_stride. */
tbe_status tbe_fit_output(const tbe_call *call, tbe_lookup *lookup, tbe_matrix *matrix,
                          const char *name);

#endif
