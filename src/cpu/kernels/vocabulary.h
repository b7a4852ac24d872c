/* The words in which the vector kernels are written. A header in cpu/isa defines them for one
 * instruction set. Before it includes this file, it defines the type `floats`, which holds `LANES`
 * FP32 values, and `lane_flags`, which holds a truth value for each of them. It also sets
 * `USES_SECOND_LEVEL` if the set's processors pool bags faster when the rows are prefetched into
 * their second-level cache.
 *
 * Arithmetic rounds as IEEE 754 says, subnormals included. Only the loads and stores know the
 * formats: they convert as core/formats.h does, NaN payloads aside, at any alignment. */
#ifndef TBE_CPU_KERNELS_VOCABULARY_H
#define TBE_CPU_KERNELS_VOCABULARY_H

#include "core/formats.h"

TBE_INLINE floats broadcast(float value);
TBE_INLINE floats add(floats a, floats b);
TBE_INLINE floats divide(floats a, floats b);

/* a * b + c, rounded once. */
TBE_INLINE floats multiply_add(floats a, floats b, floats c);

/* tbe_takes_maximum, in each lane. */
TBE_INLINE lane_flags takes_maximum(floats later, floats held);

/* A lane may hold any 32 bits for these two, as it may for broadcast and to move FP32. */
TBE_INLINE lane_flags same_bits(floats a, floats b);
TBE_INLINE floats choose(lane_flags flags, floats if_set, floats otherwise);

TBE_INLINE floats load_vector(const char *at, tbe_dtype dtype);
TBE_INLINE void store_vector(char *at, tbe_dtype dtype, floats values);

/* These move 1 to LANES - 1 columns, and touch no byte beyond them. The other lanes read as +0. */
TBE_INLINE floats load_partial(const char *at, tbe_dtype dtype, int count);
TBE_INLINE void store_partial(char *at, tbe_dtype dtype, int count, floats values);

/* A quantised row's scale and bias, in every lane. */
typedef struct scaling_vectors {
    floats scale;
    floats bias;
} scaling_vectors;

TBE_INLINE scaling_vectors load_scaling(const char *at, tbe_dtype dtype);

/* The values of the codes from `at` on. With fewer than LANES, the other lanes hold any values, and
 * the load may reach as far past the codes as the scale and bias do. */
TBE_INLINE floats decode_vector(const char *at, tbe_dtype dtype, scaling_vectors scaling);
TBE_INLINE floats decode_partial(const char *at, tbe_dtype dtype, int count,
                                 scaling_vectors scaling);

/* A store that may bypass the cache, to an address aligned to its size. Another thread is sure to
 * see it only after finish_streaming. */
TBE_INLINE void stream_vector(char *at, tbe_dtype dtype, floats values);
TBE_INLINE void finish_streaming(void);

#endif
