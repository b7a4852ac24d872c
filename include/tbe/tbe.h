/* densetbe: pooled lookups in many embedding tables at once, and their gradients.
 *
 * Conventions that hold for the whole header:
 *  - A struct begins with `struct_size`, which the caller sets to its sizeof. Any other field left
 *    zero or NULL takes its default.
 *  - A call that can fail returns a tbe_status, and tbe_last_error() then names the cause. Later
 *    versions may add statuses, and reword messages.
 *  - No call keeps a pointer to its arguments. What a call writes must not overlap what it reads.
 *  - With a CUDA layout, buffers, matrices, ids, offsets and sample weights are memory that its GPU
 *    can read, and must last until the stream has run the call. All else is host memory.
 *  - Any number of threads may call at once, as long as none writes memory that another uses.
 */
#ifndef TBE_TBE_H
#define TBE_TBE_H

#include <stddef.h>
#include <stdint.h>

#define TBE_VERSION_MAJOR 0
#define TBE_VERSION_MINOR 2
#define TBE_VERSION_PATCH 0

#if defined(__GNUC__)
#define TBE_API __attribute__((visibility("default")))
#else
#define TBE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status and limits ---------------------------------------------------------------------- */

typedef int32_t tbe_status;
enum {
    TBE_OK = 0,
    TBE_INVALID_ARGUMENT = 1,
    TBE_BAD_ID = 2,         /* an id is outside its table */
    TBE_BAD_OFFSETS = 3,    /* offsets decrease, or leave the ids */
    TBE_VALUE_OVERFLOW = 4, /* a finite value does not fit the target type */
    TBE_TOO_LARGE = 5,      /* a size passes a limit below, or the address space */
    TBE_OUT_OF_MEMORY = 6,  /* the system refused memory or a thread */
    TBE_UNSUPPORTED = 7,    /* this version or this machine cannot do it */
    TBE_DEVICE_ERROR = 8,   /* the CUDA runtime failed */
    TBE_IO_ERROR = 9,       /* the system could not read or write a file; errno says why */
    TBE_BAD_FILE = 10,      /* a file is damaged, or in another format */
    TBE_CANCELLED = 11,     /* your callback asked for it */
    TBE_NOT_FINITE = 12,    /* a gradient, or a row to quantise, holds an unusable value */
    TBE_AMBIGUOUS_FILE = 13 /* a file has no default tables; the message lists the candidates */
};

enum {
    TBE_MAX_TABLES = 1 << 20,
    TBE_MAX_FEATURES = 1 << 20,
    TBE_MAX_WIDTH = INT32_MAX,
    TBE_MAX_IDS = INT32_MAX,  /* in one batch */
    TBE_MAX_BAGS = INT32_MAX, /* in one batch */
    TBE_MAX_BLOCKS = 1 << 24,
    TBE_MAX_UNORDERED_BLOCKS = 4096, /* see tbe_batch */
    TBE_MAX_THREADS = 1024,
    TBE_MAX_BAG_LENGTHS = 4096 /* the features of a batch with fixed-length bags */
};

/* The message of this thread's latest failed call, or "". Valid until its next failure. */
TBE_API const char *tbe_last_error(void);

/* The linked library's version, as "major.minor.patch". */
TBE_API const char *tbe_version(void);

/* ---- Layout: the shapes of the tables, and the features that read them ---------------------- */

/* The format of a row. The last two are quantised: a value is fmaf(code, scale, bias), with a scale
 * and a bias for each row. They are PyTorch's layouts, little-endian and unpadded. A quantised
 * table is frozen, and takes no room in a gradient or in an optimizer's state. */
typedef int32_t tbe_dtype;
enum {
    TBE_FP32 = 0,
    TBE_FP16 = 1,
    TBE_BF16 = 2,
    TBE_INT8 = 3, /* a byte for each code, an FP32 scale, an FP32 bias */
    TBE_INT4 = 4  /* two codes in a byte, the first in its low bits; an FP16 scale; an FP16 bias */
};

/* The size of one row. */
TBE_API tbe_status tbe_row_bytes(tbe_dtype dtype, int64_t width, size_t *bytes);

typedef int32_t tbe_pooling;
enum { TBE_POOL_SUM = 0, TBE_POOL_MEAN = 1, TBE_POOL_NONE = 2, TBE_POOL_MAX = 3 };

typedef int32_t tbe_device;
enum {
    TBE_DEVICE_CPU = 0,
    TBE_DEVICE_CUDA = 1,
    TBE_DEVICE_AUTO = 2 /* CUDA if it works here, or else the CPU */
};

enum { TBE_HAS_PADDING_ID = 1, TBE_HAS_BYTE_OFFSET = 2, TBE_HAS_DTYPE = 4 };

typedef struct tbe_table {
    uint32_t struct_size;
    uint32_t flags; /* TBE_HAS_*: which of the fields after `width` are set */
    int64_t rows;
    int64_t width;
    int64_t padding_id;  /* an id to ignore; it need not be a row of the table */
    int64_t byte_offset; /* of row 0 in the weights; by default, where the previous table ends */
    tbe_dtype dtype;     /* by default, the spec's */
    uint32_t reserved;
} tbe_table;

typedef struct tbe_feature {
    uint32_t struct_size;
    tbe_pooling pooling; /* sum, mean and max may be mixed; none is for all features or for none */
    int64_t table;
} tbe_feature;

typedef struct tbe_layout_spec {
    uint32_t struct_size;
    tbe_dtype dtype; /* of the tables that have none of their own */
    const tbe_table *tables;
    int64_t num_tables;
    const tbe_feature *features; /* NULL: one feature per table, summed */
    int64_t num_features;
    tbe_device device;
    int32_t device_index; /* which GPU, as cudaSetDevice counts them */
    /* What error messages call each table. They are copied. NULL: its number, or its name in the
     * file that it is loaded from. */
    const char *const *table_names;
} tbe_layout_spec;

/* Immutable, and holds no weights: one layout serves any number of weight buffers. */
typedef struct tbe_layout tbe_layout;

/* On the CPU it picks the fastest back end, unless the environment variable TBE_ISA names one. */
TBE_API tbe_status tbe_layout_create(const tbe_layout_spec *spec, tbe_layout **layout);
TBE_API void tbe_layout_destroy(tbe_layout *layout);

/* "cuda", "avx512", "avx2", "neon" or "portable". A later release may add names. */
TBE_API const char *tbe_backend_name(const tbe_layout *layout);

/* TBE_DEVICE_CPU or TBE_DEVICE_CUDA. */
TBE_API tbe_device tbe_layout_device(const tbe_layout *layout);

/* Why TBE_DEVICE_AUTO chose the CPU, or else "". Valid as long as the layout. */
TBE_API const char *tbe_fallback_reason(const tbe_layout *layout);

/* Columns of the output: the sum of the features' widths or, without pooling, their one width. */
TBE_API int64_t tbe_output_width(const tbe_layout *layout);

/* A table as the layout holds it, with its byte offset and its dtype. Set struct_size first. */
TBE_API tbe_status tbe_describe_table(const tbe_layout *layout, int64_t index, tbe_table *table);

/* Where a table starts: in bytes in the weights, in elements in the gradient. Either may be NULL.
 */
TBE_API tbe_status tbe_locate_table(const tbe_layout *layout, int64_t table, int64_t *weights_byte,
                                    int64_t *gradient_element);

/* A feature's first column in the output. */
TBE_API tbe_status tbe_locate_feature(const tbe_layout *layout, int64_t feature, int64_t *column);

/* ---- Memory --------------------------------------------------------------------------------- */

TBE_API size_t tbe_weights_bytes(const tbe_layout *layout);
TBE_API tbe_status tbe_gradient_bytes(const tbe_layout *layout, tbe_dtype dtype, size_t *bytes);

/* Enough for any batch with at most these counts, on any number of threads. */
TBE_API tbe_status tbe_workspace_bytes(const tbe_layout *layout, int64_t num_ids, int64_t num_bags,
                                       size_t *bytes);

/* Memory at any alignment. For your own, set `data` and `bytes` and leave `owner` NULL.
 * It is passed by value and will never grow, so it alone has no struct_size. */
typedef struct tbe_buffer {
    void *data;
    size_t bytes;
    struct tbe_allocation *owner;
} tbe_buffer;

/* Zeroed memory on the layout's device; on the CPU, on huge pages where the system allows.
 * It may outlive the layout. */
TBE_API tbe_status tbe_buffer_alloc(const tbe_layout *layout, size_t bytes, tbe_buffer *buffer);

/* A view of your memory for the calls that only read weights. A call that would write refuses it.
 */
TBE_API tbe_buffer tbe_buffer_read_only(const void *data, size_t bytes);

/* Releases memory that the library owns, never the caller's, and empties `buffer`. */
TBE_API void tbe_buffer_free(tbe_buffer *buffer);

/* Rows that a call writes, at any alignment. Bytes between the rows are left alone. Only import and
 * export take quantised rows. */
typedef struct tbe_matrix {
    uint32_t struct_size;
    tbe_dtype dtype;
    void *data;
    size_t bytes;
    int64_t row_stride; /* in elements, or in bytes for quantised rows; 0 leaves no gaps */
} tbe_matrix;

/* Rows that a call reads. */
typedef struct tbe_const_matrix {
    uint32_t struct_size;
    tbe_dtype dtype;
    const void *data;
    size_t bytes;
    int64_t row_stride;
} tbe_const_matrix;

/* ---- Threads -------------------------------------------------------------------------------- */

typedef void (*tbe_task_fn)(void *arg, int64_t index);

/* Calls task(arg, i) once for each i in [0, count), on any threads and in any order, and returns
 * when all have returned. Tasks never wait for each other. */
typedef void (*tbe_parallel_for_fn)(void *user, int64_t count, tbe_task_fn task, void *arg);

typedef struct tbe_pool tbe_pool;

/* `num_threads` counts the calling thread; 0 is one per processor that the process may use, by its
 * affinity and its cgroup's CPU quota. */
TBE_API tbe_status tbe_pool_create(int64_t num_threads, tbe_pool **pool);
TBE_API void tbe_pool_destroy(tbe_pool *pool);
TBE_API int64_t tbe_pool_num_threads(const tbe_pool *pool);

/* The pool's parallel-for. It runs on the calling thread alone if the pool is NULL, is busy, or was
 * created before a fork. */
TBE_API void tbe_pool_run(tbe_pool *pool, int64_t count, tbe_task_fn task, void *arg);

/* ---- Context: how one call runs. NULL gives every default ----------------------------------- */

typedef int32_t tbe_bad_id_policy;
enum { TBE_REFUSE_BAD_IDS = 0, TBE_SKIP_BAD_IDS = 1 };

/* What a call found in its batch. A field that does not apply is -1. */
typedef struct tbe_report {
    uint32_t struct_size;
    tbe_status status;   /* what the call returned */
    int64_t skipped_ids; /* those that TBE_SKIP_BAD_IDS took for padding; -1 if not yet known */
    int64_t feature;
    int64_t table;
    int64_t sample;
    int64_t position;  /* the lowest faulty index into the ids, or into the offsets */
    int64_t value;     /* that id or offset; with TBE_NOT_FINITE, the row */
    int64_t valid_min; /* inclusive */
    int64_t valid_max; /* inclusive */
} tbe_report;

enum { TBE_FAULT_RECORD_BYTES = 128 };

typedef struct tbe_context {
    uint32_t struct_size;
    tbe_bad_id_policy on_bad_id;
    tbe_report *report;   /* if set, each call that takes a batch overwrites it */
    tbe_buffer workspace; /* for the calls that take gradients; one call at a time */

    /* CPU threads: either the library's pool, or your parallel-for with its number of threads. */
    tbe_pool *pool;
    tbe_parallel_for_fn parallel_for;
    void *parallel_for_user;
    int64_t num_threads;

    void *stream; /* a cudaStream_t of the layout's GPU; the CPU ignores it */

    /* Optional: TBE_FAULT_RECORD_BYTES on the layout's device, aligned to 8 and zero at first. It
     * keeps the first bad id or offset, or else gradient, and counts skipped ids, until
     * tbe_read_faults. With it, a CUDA pass, step or initialisation only queues its work; without
     * it, the call waits for that. */
    tbe_buffer fault_record;
} tbe_context;

/* Waits for the context's stream, and empties its fault record. Returns what the record held, with
 * the message and the report that a call without a record gives. A table's name comes from
 * `layout`, so pass one without names for a record that several layouts share. */
TBE_API tbe_status tbe_read_faults(const tbe_layout *layout, const tbe_context *context);

/* Copy between host memory and a buffer on the layout's device, from byte `start` of the buffer.
 * They run after the earlier work of the context's stream, and wait. */
TBE_API tbe_status tbe_buffer_write(const tbe_layout *layout, tbe_buffer buffer, size_t start,
                                    const void *source, size_t bytes, const tbe_context *context);
TBE_API tbe_status tbe_buffer_read(const tbe_layout *layout, tbe_buffer buffer, size_t start,
                                   void *target, size_t bytes, const tbe_context *context);

/* ---- Filling and reading tables. After an error, nothing has been written ------------------- */

enum { TBE_ALL_TABLES = -1 };

/* A value depends on the seed, the table's index and the element's index, and on nothing else.
 * A quantised table gets the FP32 values as if they were imported. The call then allocates room
 * for a few MB of them, and on CUDA waits even with a fault record. */
TBE_API tbe_status tbe_init_uniform(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                    uint64_t seed, float low, float high,
                                    const tbe_context *context);
TBE_API tbe_status tbe_init_normal(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                   uint64_t seed, float mean, float stddev,
                                   const tbe_context *context);

/* Import and export convert between any two formats, and within one format copy the bytes.
 * On CUDA they take a matrix in host or in device memory, and wait. */
TBE_API tbe_status tbe_import_table(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                    const tbe_const_matrix *source, const tbe_context *context);
TBE_API tbe_status tbe_export_table(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                    const tbe_matrix *target, const tbe_context *context);

/* Row i of the matrix is row rows[i] of the table. Where an import repeats a row, the last wins. */
TBE_API tbe_status tbe_import_rows(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                   const int64_t *rows, int64_t num_rows,
                                   const tbe_const_matrix *source, const tbe_context *context);
TBE_API tbe_status tbe_export_rows(const tbe_layout *layout, tbe_buffer weights, int64_t table,
                                   const int64_t *rows, int64_t num_rows, const tbe_matrix *target,
                                   const tbe_context *context);

/* ---- Forward and backward ------------------------------------------------------------------- */

/* Bag k is ids[offsets[k] .. offsets[k + 1]). With a batch of B samples, feature f of sample b is
 * bag f * B + b. Set one pointer of each 64/32 pair. */
typedef struct tbe_batch {
    uint32_t struct_size;
    uint32_t reserved;
    const int64_t *ids64;
    const int32_t *ids32;
    int64_t num_ids;
    const int64_t *offsets64;
    const int32_t *offsets32;
    int64_t num_offsets;         /* the number of bags, plus 1 */
    const float *sample_weights; /* optional; num_ids of them */

    /* Optional variable batch. Each feature has num_blocks / num_features consecutive blocks.
     * Block k pools the bags from block_bag_starts[k] up to block_bag_starts[k + 1], and writes
     * them back to back from element block_output_starts[k] of a flat output. Outputs must not
     * overlap. They may ascend block by block, or through every feature's first block, then every
     * feature's second, and so on; any other order is limited to TBE_MAX_UNORDERED_BLOCKS.
     * Both arrays describe shapes, so they are host memory on every device. */
    int64_t num_blocks;
    const int64_t *block_bag_starts;    /* num_blocks + 1 of them, from 0 to the number of bags */
    const int64_t *block_output_starts; /* num_blocks of them */

    /* Optional fixed-length bags, in place of offsets: for each feature, the number of ids in each
     * of its bags. The bags lie back to back and use all the ids, so a feature's ids are a
     * [batch, length] matrix. Leave the offsets and num_offsets unset. It is host memory too. */
    const int64_t *bag_lengths;
} tbe_batch;

/* Writes one row of tbe_output_width() per sample or, without pooling, per id. Allocates nothing.
 */
TBE_API tbe_status tbe_forward(const tbe_layout *layout, tbe_buffer weights, const tbe_batch *batch,
                               const tbe_matrix *output, const tbe_context *context);

typedef int32_t tbe_gradient_mode;
enum { TBE_OVERWRITE = 0, TBE_ACCUMULATE = 1 };

/* Where a table's part of a sparse gradient starts. Arrays hold it, so it will never grow. */
typedef struct tbe_sparse_start {
    int64_t row;   /* an index into `rows` */
    int64_t value; /* and into `values` */
} tbe_sparse_start;

/* The rows that a batch touches, table by table, each once and in ascending order. Its buffers are
 * on the layout's device, aligned to their elements. */
typedef struct tbe_sparse_gradient {
    uint32_t struct_size;
    uint32_t reserved;
    tbe_buffer starts; /* a tbe_sparse_start for each table, and then one with the totals */
    tbe_buffer rows;   /* int64 ids, each local to its table */
    tbe_buffer values; /* those rows' FP32 gradients, back to back */
} tbe_sparse_gradient;

/* Sets the `bytes` of its three buffers, to hold any batch of at most this many ids. */
TBE_API tbe_status tbe_size_sparse_gradient(const tbe_layout *layout, int64_t num_ids,
                                            tbe_sparse_gradient *sparse);

/* What backward computes. Any gradient may be left NULL. */
typedef struct tbe_gradients {
    uint32_t struct_size;
    tbe_dtype dtype;        /* of `tables`: FP32, or the type that all float tables have */
    tbe_buffer tables;      /* dense: the float tables in order, with no gaps */
    tbe_gradient_mode mode; /* of `tables`; accumulating touches only the batch's rows */
    uint32_t reserved;
    float *sample_weights; /* one per id; always overwritten */
    int64_t num_sample_weights;
    const tbe_sparse_gradient *sparse; /* in place of `tables`; always FP32 and overwritten */
} tbe_gradients;

/* `upstream` is the loss's gradient in the forward's output, and has that shape. `weights` is read
 * only for the sample weights' gradient and for max pooling, and must then be as the forward found
 * it. After an error, no gradient has been written. */
TBE_API tbe_status tbe_backward(const tbe_layout *layout, tbe_buffer weights,
                                const tbe_batch *batch, const tbe_const_matrix *upstream,
                                const tbe_gradients *gradients, const tbe_context *context);

/* Zeroes the rows of gradients->tables that a backward on this batch touches, and no others. */
TBE_API tbe_status tbe_zero_gradient_rows(const tbe_layout *layout, const tbe_batch *batch,
                                          const tbe_gradients *gradients,
                                          const tbe_context *context);

#ifdef __cplusplus
}
#endif

#endif
