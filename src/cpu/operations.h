/* The CPU's entries in the table of core/backend.h. All instruction sets share them. */
#ifndef TBE_CPU_OPERATIONS_H
#define TBE_CPU_OPERATIONS_H

#include "core/layout.h"

tbe_status tbe_cpu_workspace_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                                   int64_t *bytes);

tbe_status tbe_cpu_initialise(const tbe_call *call, const tbe_fill *fill);
tbe_status tbe_cpu_transfer(const tbe_call *call, const tbe_transfer *transfer, tbe_misfit *misfit);

tbe_report tbe_cpu_forward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                           const tbe_matrix *output);
tbe_report tbe_cpu_backward(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                            const tbe_matrix *upstream, const tbe_gradients *gradients);
tbe_report tbe_cpu_zero_gradient_rows(const tbe_call *call, const tbe_lookup *lookup,
                                      const tbe_gradients *gradients);
tbe_report tbe_cpu_step(const tbe_call *call, const tbe_update *update);

tbe_status tbe_cpu_fused_workspace_bytes(const tbe_layout *layout, int64_t num_sources,
                                         int64_t num_ids, int64_t num_bags, int64_t *bytes);
tbe_report tbe_cpu_fused_step(const tbe_call *call, const tbe_sources *sources,
                              const tbe_update *update);
tbe_report tbe_cpu_gradient_norms(const tbe_call *call, const tbe_sources *sources,
                                  const char *weights, const float *scale, tbe_norms *norms);

#endif
