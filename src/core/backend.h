/* The table of functions that a back end provides. The API has checked every argument by then,
 * except the contents of ids, offsets and imported rows, which only the back end can read. */
#ifndef TBE_CORE_BACKEND_H
#define TBE_CORE_BACKEND_H

#include "core/indexing.h"
#include "core/random.h"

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
    bool skip_bad_ids;
} tbe_call;

/* Rows on their way between a table and a caller's matrix. */
typedef struct tbe_transfer {
    char *weights;
    const tbe_table_desc *table;
    const int64_t *rows; /* NULL: row i of the matrix is row i of the table */
    int64_t num_rows;
    tbe_matrix matrix;
    bool is_import;
} tbe_transfer;

/* The first value of a transfer that does not fit. */
typedef struct tbe_overflow {
    int64_t row; /* of the table; -1 where all fit */
    int64_t column;
    float value;
} tbe_overflow;

typedef struct tbe_backend {
    const char *name;
    const struct tbe_kernels *kernels; /* the back end's own */

    void *(*allocate)(size_t bytes); /* zeroed; NULL on failure */
    void (*release)(void *data, size_t bytes);
    int64_t (*workspace_bytes)(const tbe_layout *layout, int64_t num_ids, int64_t num_bags);

    void (*initialise)(const tbe_call *call, char *weights, int64_t table,
                       const tbe_distribution *distribution);
    tbe_overflow (*transfer)(const tbe_call *call, const tbe_transfer *transfer);

    tbe_report (*forward)(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                          const tbe_matrix *output);
    tbe_report (*backward)(const tbe_call *call, const tbe_lookup *lookup, const char *weights,
                           const tbe_matrix *upstream, const tbe_gradients *gradients);
    tbe_report (*zero_gradient_rows)(const tbe_call *call, const tbe_lookup *lookup,
                                     const tbe_gradients *gradients);
} tbe_backend;

const tbe_backend *tbe_portable_backend(void);

/* NULL where the build or the processor lacks it. */
const tbe_backend *tbe_avx2_backend(void);

tbe_status tbe_choose_backend(const tbe_backend **backend);

#endif
