/* The table of functions that a back end provides. The API has checked every argument by then,
 * except the contents of ids, offsets and imported rows, which only the back end can read. */
#ifndef TBE_CORE_BACKEND_H
#define TBE_CORE_BACKEND_H

#include "core/fault_record.h"
#include "core/micro_batches.h"
#include "core/transfer.h"
#include "core/update.h"

typedef struct tbe_threads {
    tbe_parallel_for_fn parallel_for; /* never called where count is 1 */
    void *user;
    int64_t count;
} tbe_threads;

/* A checked tbe_context. */
typedef struct tbe_call {
    const tbe_layout *layout;
    tbe_threads threads;
    tbe_buffer workspace;
    tbe_report *report;
    void *stream;
    tbe_fault_record *record; /* on the layout's device, or NULL */
    bool skip_bad_ids;
} tbe_call;

/* An allocation, which may outlive its layout. */
typedef struct tbe_memory {
    void *data;
    size_t bytes;
    int32_t device_index;
} tbe_memory;

/* Who has to be able to read an argument. */
typedef enum tbe_reader { TBE_HOST_READS, TBE_DEVICE_READS } tbe_reader;

/* A function that fails sets the message, unless the failure is a bad id, offset or gradient. */
typedef struct tbe_backend {
    const char *name;
    const struct tbe_kernels *kernels; /* the back end's own */
    tbe_device device;

    /* For a device with memory of its own, and NULL on the CPU. `attach` sets layout->resident,
     * and `detach` follows it whether it failed or not. */
    tbe_status (*attach)(tbe_layout *layout);
    void (*detach)(tbe_layout *layout);
    tbe_status (*check_reach)(const tbe_call *call, const void *data, tbe_reader reader,
                              const char *name);

    tbe_status (*allocate)(tbe_memory *memory); /* sets `data` to zeroed memory */
    void (*release)(const tbe_memory *memory);
    tbe_status (*copy)(const tbe_call *call, void *target, const void *source, size_t bytes);
    tbe_status (*workspace_bytes)(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                                  int64_t *bytes);

    tbe_status (*initialise)(const tbe_call *call, const tbe_fill *fill);
    tbe_status (*transfer)(const tbe_call *call, const tbe_transfer *transfer, tbe_misfit *misfit);

    tbe_report (*forward)(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                          const tbe_matrix *output);
    tbe_report (*backward)(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                           const tbe_matrix *upstream, const tbe_gradients *gradients);
    tbe_report (*zero_gradient_rows)(const tbe_call *call, const tbe_lookup *lookup,
                                     const tbe_gradients *gradients);
    tbe_report (*step)(const tbe_call *call, const tbe_update *update);

    tbe_status (*fused_workspace_bytes)(const tbe_layout *layout, int64_t num_sources,
                                        int64_t num_ids, int64_t num_bags, int64_t *bytes);
    tbe_report (*fused_step)(const tbe_call *call, const tbe_sources *sources,
                             const tbe_update *update);
    tbe_report (*gradient_norms)(const tbe_call *call, const tbe_sources *sources,
                                 const char *weights, const float *scale, tbe_norms *norms);
} tbe_backend;

#endif
