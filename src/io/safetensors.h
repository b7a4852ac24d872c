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
    const char *type; /* as the format spells it */
    const tbe_shard *shard;
    int64_t begin; /* in bytes of the file */
    int64_t end;
    int64_t rank;
    int64_t rows; /* of a matrix */
    int64_t width;
} tbe_tensor;

struct tbe_shard {
    char *path;
    int descriptor;
    struct stat about;
    json_t *header;      /* which owns the tensors' strings */
    tbe_tensor *tensors; /* in the order of their data */
    int64_t num_tensors;
};

/* Opens `path`, and reads nothing yet. Release the shard whether this fails or not. */
tbe_status tbe_open_shard(const char *path, tbe_shard *shard);

/* Reads the header, and holds every tensor to the format's rules. It adds the header's length to
 * `header_bytes`, whose limit bounds the time and memory that a whole checkpoint can take. */
tbe_status tbe_read_shard(tbe_shard *shard, int64_t *header_bytes);

void tbe_release_shard(tbe_shard *shard);

/* The format's name for one of this library's types. */
const char *tbe_type_name(tbe_dtype dtype);

/* -1 for a type that this library lacks. */
tbe_dtype tbe_tensor_dtype(const tbe_tensor *tensor);

#endif
