/* One safetensors file: a little-endian length, a JSON header of that length, and the data. */
#ifndef TBE_IO_SAFETENSORS_H
#define TBE_IO_SAFETENSORS_H

#include "io/json.h"
#include "tbe/file.h"

#define TBE_METADATA_KEY "__metadata__"

enum { TBE_LENGTH_BYTES = 8 };

typedef struct tbe_shard tbe_shard;

typedef struct tbe_tensor {
    const char *name;
    const char *tied_to;    /* the name that its data is stored under, if that is another */
    const char *type;       /* as the format spells it */
    const tbe_shard *shard; /* NULL if it is absent: named somewhere, and without data */
    int64_t begin;          /* in bytes of the file */
    int64_t end;
    int64_t rank;
    int64_t rows; /* of a matrix */
    int64_t width;
} tbe_tensor;

static inline bool tbe_is_absent(const tbe_tensor *tensor) { return !tensor->shard; }

static inline int64_t tbe_tensor_bytes(const tbe_tensor *tensor) {
    return tensor->end - tensor->begin;
}

struct tbe_shard {
    char *path;
    int descriptor;
    struct stat about;
    json_t *metadata;    /* an object of strings, a JSON null, or NULL */
    json_t *strings;     /* a list that owns the tensors' names and types */
    tbe_tensor *tensors; /* in the order of their data */
    int64_t num_tensors;
};

/* Opens `path`, and reads nothing yet. Release the shard whether this fails or not. */
tbe_status tbe_open_shard(const char *path, tbe_shard *shard);

/* Of all the headers so far. Their limits bound the time and memory that a checkpoint can take. */
typedef struct tbe_header_totals {
    int64_t bytes;
    int64_t metadata_entries;
} tbe_header_totals;

/* Reads the header, holds every tensor to the format's rules, and adds to `totals`. */
tbe_status tbe_read_shard(tbe_shard *shard, tbe_header_totals *totals);

void tbe_release_shard(tbe_shard *shard);

/* For qsort and bsearch on tensors: by name, with numbers in numeric order. */
int tbe_compare_tensor_names(const void *a, const void *b);

/* The format's name for one of this library's types. */
const char *tbe_type_name(tbe_dtype dtype);

/* -1 for all but this library's float types. */
tbe_dtype tbe_tensor_dtype(const tbe_tensor *tensor);

/* Whether it has the type that quantised rows are stored in. */
bool tbe_holds_bytes(const tbe_tensor *tensor);

/* From byte `start` of its data. */
tbe_status tbe_read_tensor(const tbe_tensor *tensor, int64_t start, void *target, size_t bytes);

#endif
