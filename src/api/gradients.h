/* Checks of a caller's gradients, for the backward that writes them and the step that reads them.
 */
#ifndef TBE_API_GRADIENTS_H
#define TBE_API_GRADIENTS_H

#include "api/buffers.h"

/* Where the caller has a sparse gradient, `gradients->sparse` then points at its checked copy. */
tbe_status tbe_read_gradients(const tbe_gradients *source, tbe_gradients *gradients,
                              tbe_sparse_gradient *sparse);

tbe_status tbe_check_dense_gradient(const tbe_call *call, const tbe_gradients *gradients,
                                    tbe_access access);

/* That it has room for a batch of this many ids. */
tbe_status tbe_check_sparse_gradient(const tbe_call *call, const tbe_sparse_gradient *sparse,
                                     int64_t num_ids, tbe_access access);

tbe_status tbe_check_workspace(const tbe_call *call, int64_t num_ids, int64_t num_bags);

#endif
