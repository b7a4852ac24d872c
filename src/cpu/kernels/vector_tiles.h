/* A tile is the part of a row whose sums fit in registers. Include an instruction set's vocabulary
 * first. Each kernel is written once; its dispatcher passes format and tile shape as
 * constants, so that the accumulators stay in registers. */
#ifndef TBE_CPU_KERNELS_VECTOR_TILES_H
#define TBE_CPU_KERNELS_VECTOR_TILES_H

#include "cpu/kernels/kernels.h"

/* Eight accumulators cover FMA's latency of 4 on two ports, and leave registers to convert in. */
enum { TILE_VECTORS = 8, TILE_COLUMNS = TILE_VECTORS * LANES };

/* `vectors` and `is_ragged` are constants where it is used. */
typedef struct tile_shape {
    int vectors;
    bool is_ragged; /* the last vector is cut short; if not, it overlaps the one before */
    int missing;    /* the columns by which the tile falls short of its vectors */
} tile_shape;

/* Runs a statement for each tile of a row, with constant shapes of 4, 2, 1 and part of a vector. So
 * few copies compile quickly, and suit a kernel that needs more than a register for each sum. */
#define EACH_SMALL_TILE(width, column, shape, statement)                                           \
    do {                                                                                           \
        int64_t column = 0;                                                                        \
        while ((width) - (column) >= (int64_t)4 * LANES) {                                         \
            ONE_TILE(column, shape, statement, 4, false, 0);                                       \
        }                                                                                          \
        if ((width) - (column) >= (int64_t)2 * LANES) {                                            \
            ONE_TILE(column, shape, statement, 2, false, 0);                                       \
        }                                                                                          \
        if ((width) - (column) >= LANES) {                                                         \
            ONE_TILE(column, shape, statement, 1, false, 0);                                       \
        }                                                                                          \
        if ((width) > (column)) {                                                                  \
            ONE_TILE(column, shape, statement, 1, true, (int)((column) + LANES - (width)));        \
        }                                                                                          \
    } while (0)
#define ONE_TILE(column, shape, statement, ...)                                                    \
    const tile_shape shape = {__VA_ARGS__};                                                        \
    statement;                                                                                     \
    (column) += (int64_t)(shape).vectors * LANES

TBE_INLINE bool is_partial(tile_shape shape, int vector) {
    return shape.is_ragged && vector == shape.vectors - 1;
}

/* In int4, a vector that overlaps must start at an even column. */
TBE_INLINE int64_t vector_byte(tile_shape shape, int vector, tbe_dtype dtype) {
    const bool overlaps = !shape.is_ragged && vector == shape.vectors - 1;
    return tbe_columns_bytes((int64_t)vector * LANES - (overlaps ? shape.missing : 0), dtype);
}

TBE_INLINE int64_t tile_bytes(tile_shape shape, tbe_dtype dtype) {
    return tbe_columns_bytes((int64_t)shape.vectors * LANES - shape.missing, dtype);
}

TBE_INLINE floats load_from_tile(const char *tile, tile_shape shape, int vector, tbe_dtype dtype) {
    const char *at = tile + vector_byte(shape, vector, dtype);
    return is_partial(shape, vector) ? load_partial(at, dtype, LANES - shape.missing)
                                     : load_vector(at, dtype);
}

TBE_INLINE void store_in_tile(char *tile, tile_shape shape, int vector, tbe_dtype dtype,
                              floats values) {
    char *at = tile + vector_byte(shape, vector, dtype);
    if (is_partial(shape, vector)) {
        store_partial(at, dtype, LANES - shape.missing, values);
    } else {
        store_vector(at, dtype, values);
    }
}

TBE_INLINE void prefetch_tile(tbe_cache cache, const char *tile, tile_shape shape, tbe_dtype dtype,
                              bool straddles) {
    UNROLLED
    for (int64_t byte = 0; byte < tbe_columns_bytes((int64_t)LANES * shape.vectors, dtype);
         byte += TBE_CACHE_LINE) {
        tbe_prefetch_into(cache, tile + byte);
    }
    if (straddles) {
        tbe_prefetch_into(cache, tile + tile_bytes(shape, dtype) - 1);
    }
}

/* A tile of a row that is summed. A quantised row nearly always straddles, and ends with its
 * scaling. */
TBE_INLINE void prefetch_source(tbe_cache cache, const char *tile, int64_t scaling_byte,
                                tile_shape shape, tbe_dtype dtype, bool straddles) {
    prefetch_tile(cache, tile, shape, dtype, straddles && !tbe_is_quantised(dtype));
    if (tbe_is_quantised(dtype)) {
        tbe_prefetch_into(cache, tile + scaling_byte + tbe_scaling_bytes(dtype) - 1);
    }
}

/* Zeros for a format that has none. */
TBE_INLINE scaling_vectors scaling_at(const char *at, tbe_dtype dtype) {
    return tbe_is_quantised(dtype) ? load_scaling(at, dtype)
                                   : (scaling_vectors){broadcast(0), broadcast(0)};
}

TBE_INLINE floats read_vector(const char *at, tbe_dtype dtype, scaling_vectors scaling) {
    return tbe_is_quantised(dtype) ? decode_vector(at, dtype, scaling) : load_vector(at, dtype);
}

TBE_INLINE floats read_partial(const char *at, tbe_dtype dtype, int count,
                               scaling_vectors scaling) {
    return tbe_is_quantised(dtype) ? decode_partial(at, dtype, count, scaling)
                                   : load_partial(at, dtype, count);
}

TBE_INLINE floats read_from_tile(const char *tile, tile_shape shape, int vector, tbe_dtype dtype,
                                 scaling_vectors scaling) {
    const char *at = tile + vector_byte(shape, vector, dtype);
    return is_partial(shape, vector) ? read_partial(at, dtype, LANES - shape.missing, scaling)
                                     : read_vector(at, dtype, scaling);
}

/* GCC warns of unset accumulators where the shape is not a constant, so all are set there. */
TBE_INLINE void start_tile(floats *acc, tile_shape shape, float start) {
    UNROLLED
    for (int v = 0; v < (IS_SPECIALISED ? shape.vectors : TILE_VECTORS); v++) {
        acc[v] = broadcast(start);
    }
}

/* `is_one` is a constant, which says that the factor is 1. An addition then gives the same bits,
 * and is faster where decoding already keeps the multipliers busy. */
TBE_INLINE void add_to_tile(floats *acc, tile_shape shape, float factor, bool is_one,
                            const char *tile, int64_t scaling_byte, tbe_dtype dtype) {
    const floats factors = broadcast(factor);
    const scaling_vectors scaling = scaling_at(tile + scaling_byte, dtype);
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        const floats values = read_from_tile(tile, shape, v, dtype, scaling);
        acc[v] = is_one && tbe_is_quantised(dtype) ? add(values, acc[v])
                                                   : multiply_add(factors, values, acc[v]);
    }
}

TBE_INLINE void divide_tile(floats *acc, tile_shape shape, float divisor) {
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        acc[v] = divide(acc[v], broadcast(divisor));
    }
}

/* Streaming pays only for whole lines: memory has to merge a partial one. */
TBE_INLINE bool is_whole_lines(const char *tile, tile_shape shape, tbe_dtype dtype) {
    return shape.missing == 0 && tile_bytes(shape, dtype) % TBE_CACHE_LINE == 0 &&
           (uintptr_t)tile % TBE_CACHE_LINE == 0;
}

TBE_INLINE void stream_tile(const floats *acc, tile_shape shape, char *tile, tbe_dtype dtype) {
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        stream_vector(tile + tbe_dtype_bytes(dtype) * LANES * v, dtype, acc[v]);
    }
}

TBE_INLINE void store_tile(const floats *acc, tile_shape shape, char *tile, tbe_dtype dtype) {
    UNROLLED
    for (int v = 0; v < shape.vectors; v++) {
        store_in_tile(tile, shape, v, dtype, acc[v]);
    }
}

#endif
