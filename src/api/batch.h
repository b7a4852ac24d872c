/* Checks a caller's batch against a layout, as far as that needs no look at ids or offsets. */
#ifndef TBE_API_BATCH_H
#define TBE_API_BATCH_H

#include "core/layout.h"

/* With fixed-length bags the lookup points into `id_starts`, which has room for one number more
 * than the features, or than TBE_MAX_BAG_LENGTHS if that is less. */
tbe_status tbe_read_batch(const tbe_call *call, const tbe_batch *source, tbe_lookup *lookup,
                          int32_t *id_starts);

/* Checks that `matrix` has the shape of this batch's output, and sets lookup->row_stride. */
tbe_status tbe_fit_output(const tbe_call *call, tbe_lookup *lookup, tbe_matrix *matrix,
                          const char *name);

#endif
