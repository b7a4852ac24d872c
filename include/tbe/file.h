/* Tables in safetensors files. The conventions of tbe.h hold here too.
 *
 * In a library built without jansson and xxHash, the calls that return a status answer
 * TBE_UNSUPPORTED.
 */
#ifndef TBE_FILE_H
#define TBE_FILE_H

#include "tbe.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TBE_MAX_HEADER_BYTES = 100000000, TBE_MAX_SHARDS = 4096 };

/* In place of a dtype, in a call or a spec below: each table keeps the format that it has. */
enum { TBE_OWN_DTYPES = -1 };

/* ---- Opening -------------------------------------------------------------------------------- */

/* The chosen tables of an open file. Immutable, so any number of threads may use it. */
typedef struct tbe_file tbe_file;

/* How another program packed quantised rows into a U8 tensor. */
typedef int32_t tbe_packing;
enum {
    TBE_TORCH_INT8 = 1,    /* embedding_bag_byte_prepack, whose rows are TBE_INT8's */
    TBE_TORCH_INT4 = 2,    /* embedding_bag_4bit_prepack, whose rows are TBE_INT4's */
    TBE_TORCHREC_INT8 = 3, /* an FP16 scale and bias, before the codes or in tensors beside them */
    TBE_TORCHREC_INT4 = 4
};

/* What a file does not record about its U8 tables. A field of 0 says nothing. */
typedef struct tbe_packed_tables {
    uint32_t struct_size;
    tbe_packing packing;
    const char *tables; /* a name or a pattern, which has to match; NULL: all of them */
    int64_t width;      /* needed only where TorchRec's scale and bias are in the rows */
} tbe_packed_tables;

typedef struct tbe_open_options {
    uint32_t struct_size;
    uint32_t reserved;
    /* The tables to take, in order. Each is a tensor's name or a shell pattern, "emb.*.weight".
     * By default: those that this library saved, or those named as in TorchRec or DLRM. A file
     * whose names do not settle it answers TBE_AMBIGUOUS_FILE. So does a lone shard, or a gap among
     * numbered tables, unless each table is chosen by its exact name. */
    const char *const *tables;
    int64_t num_tables;
    const tbe_packed_tables *packed; /* a later entry overrides an earlier one */
    int64_t num_packed;
} tbe_open_options;

/* Reads and checks headers alone. `path` is a safetensors file, or the .index.json of a sharded
 * checkpoint. `options` may be NULL.
 * A delta opens with its base, and is a TBE_BAD_FILE if that is missing or has been replaced. To
 * tell, this reads the tables of a base that has no checksums. */
TBE_API tbe_status tbe_file_open(const char *path, const tbe_open_options *options,
                                 tbe_file **file);
TBE_API void tbe_file_close(tbe_file *file);

/* What the file holds. These three fill what is not NULL; set a struct's struct_size first.
 * Where the tables' types differ, the file's is TBE_OWN_DTYPES, except that another program's mix
 * of float types is FP32. */
TBE_API tbe_status tbe_file_summary(const tbe_file *file, int64_t *num_tables,
                                    int64_t *num_features, tbe_dtype *dtype);

/* The name is UTF-8, and valid until the file is closed. The table's format goes to `dtype` alone,
 * so that `table` takes a spec's. */
TBE_API tbe_status tbe_file_table(const tbe_file *file, int64_t index, tbe_table *table,
                                  const char **name, tbe_dtype *dtype);

/* The saved features, or else a summed one for each chosen name. Tied names share a table. */
TBE_API tbe_status tbe_file_feature(const tbe_file *file, int64_t index, tbe_feature *feature);

/* For a delta, the path at which its base was found, valid until the file is closed, and how many
 * rows of the chosen tables it holds. For a whole file, NULL and 0. It fills what is not NULL. */
TBE_API tbe_status tbe_file_delta(const tbe_file *file, const char **base, int64_t *changed_rows);

/* Reads a table, or TBE_ALL_TABLES, and answers TBE_BAD_FILE for the first that does not match its
 * checksum. A table that has none answers TBE_UNSUPPORTED. Call it before a mapping, which checks
 * no values. Loading and converting verify as they read. */
TBE_API tbe_status tbe_file_verify(const tbe_file *file, int64_t table);

/* ---- Loading -------------------------------------------------------------------------------- */

/* These calls give a layout and its weights, which you release and which outlive the file.
 * Without a `spec`, they take the file's type on the CPU. In a spec, NULL tables and features are
 * the file's own; tables of your own must have the file's shapes, and may have formats of their
 * own. */

/* Maps the tables read-only for the CPU, in their own type, and copies nothing. They lie as in the
 * file, whatever byte offsets a spec gives. The file may be replaced or deleted while it is mapped,
 * but not written to in place. TorchRec's packed rows answer TBE_UNSUPPORTED: load those.
 * A delta maps its base, and copies only the pages that hold a changed row. */
TBE_API tbe_status tbe_file_map(const tbe_file *file, const tbe_layout_spec *spec,
                                tbe_layout **layout, tbe_buffer *weights);

/* Likewise, but the weights may be written. A page is copied when it first is, and the file never
 * changes. */
TBE_API tbe_status tbe_file_map_writable(const tbe_file *file, const tbe_layout_spec *spec,
                                         tbe_layout **layout, tbe_buffer *weights);

/* Reads the tables into memory as from tbe_buffer_alloc, on the spec's device and in its type. */
TBE_API tbe_status tbe_file_load(const tbe_file *file, const tbe_layout_spec *spec,
                                 tbe_layout **layout, tbe_buffer *weights,
                                 const tbe_context *context);

/* ---- Saving. `path` names the old file or the whole new one at every moment ------------------ */

/* Hears how many bytes of the tables are written, or compared with a base's. A result other than 0
 * cancels the save. It hears `total` once they are safe on the disk, just before the new file takes
 * the old one's place. */
typedef int32_t (*tbe_progress_fn)(void *user, int64_t done, int64_t total);

typedef struct tbe_save_options {
    uint32_t struct_size;
    uint32_t reserved;
    const char *const *names; /* distinct, in UTF-8; by default "0", "1" and so on */
    float *rounding_errors;   /* if set, receives each table's largest absolute error */
    int64_t num_tables;       /* the length of each array here */
    tbe_progress_fn progress;
    void *progress_user;
    int64_t *non_finite_counts; /* if set, receives each table's count of NaNs and infinities */
    const tbe_dtype *dtypes; /* if set, each table's format, whatever the call or its spec says */
    float *relative_errors;  /* if set, receives the L2 norm of each table's error over its own */
    const tbe_context *context; /* the threads of the calls that take an open file */
    /* If set, the new file is a delta: it holds only the rows that differ from this file's, and
     * needs that file in order to open. Each table must be there with the same name, shape and
     * format. A base that is a delta stands for its own base. */
    const char *base;
    int64_t *changed_rows; /* if set, receives how many of each table's rows the file holds */
} tbe_save_options;

/* Writes the tables in `dtype`, with their features and padding ids. `options` may be NULL. */
TBE_API tbe_status tbe_file_save(const char *path, const tbe_layout *layout, tbe_buffer weights,
                                 tbe_dtype dtype, const tbe_save_options *options,
                                 const tbe_context *context);

/* Fills `rows` with some rows of a table, back to back and in the format that the layout gives it.
 * A result other than 0 cancels the save. */
typedef int32_t (*tbe_rows_fn)(void *user, int64_t table, int64_t first_row, int64_t num_rows,
                               void *rows, size_t bytes);

/* Likewise for tables that need not fit in memory. It calls `read_rows` on the caller's thread, and
 * asks for each row once: table by table in any order, and each table's rows in ascending order.
 * `rows` is host memory, whatever the layout's device. */
TBE_API tbe_status tbe_file_save_from(const char *path, const tbe_layout *layout,
                                      tbe_rows_fn read_rows, void *user, tbe_dtype dtype,
                                      const tbe_save_options *options, const tbe_context *context);

/* Likewise for the tables of an open file, which keep their names by default. It holds up to
 * 4 MiB of them at a time, or 16 bytes a column for quantised rows too wide for that. */
TBE_API tbe_status tbe_file_convert(const char *path, const tbe_file *file, tbe_dtype dtype,
                                    const tbe_save_options *options);

/* Likewise in the spec's type, and with its features and padding ids. The spec is read as by
 * tbe_file_load, except that its device does not matter. */
TBE_API tbe_status tbe_file_convert_as(const char *path, const tbe_file *file,
                                       const tbe_layout_spec *spec,
                                       const tbe_save_options *options);

/* Chooses the formats with which tbe_file_convert_as writes at most `file_bytes`, header and all,
 * with the least sum of squared errors. It reads the tables to measure those, and its progress
 * counts the bytes read. A spec's table with TBE_HAS_DTYPE keeps that format, and the spec's own
 * dtype does not matter. Of the options, it uses the names, the progress and the context. If no
 * choice fits, it answers TBE_INVALID_ARGUMENT, and the message has the smallest size. */
TBE_API tbe_status tbe_file_choose_dtypes(const tbe_file *file, const tbe_layout_spec *spec,
                                          int64_t file_bytes, const tbe_save_options *options,
                                          tbe_dtype *dtypes, int64_t num_tables);

#ifdef __cplusplus
}
#endif

#endif
