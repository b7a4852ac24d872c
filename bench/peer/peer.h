/* What the comparison needs of cuEmbed. adapter.cu provides it, and the tests have a stand-in. */
#ifndef BENCH_PEER_PEER_H
#define BENCH_PEER_PEER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A batch against one table. All pointers are to the GPU's memory, and all values are FP16. */
typedef struct peer_call {
    void *rows; /* the table, or its gradient */
    void *bags; /* a row for each bag: the output, or the upstream gradient */
    const int32_t *ids;
    const int32_t *offsets;     /* num_bags + 1 of them */
    const void *sample_weights; /* or NULL */
    void *workspace;            /* for the backward */
    size_t workspace_bytes;
    int32_t num_rows;
    int32_t width;
    int32_t num_bags;
    int32_t num_ids;
    int32_t bag_length; /* if not 0, that of every bag, and the offsets are not read */
} peer_call;

typedef struct peer_limits {
    int64_t ids;               /* in one call */
    int64_t fixed_bag_length;  /* in the forward */
    int64_t backward_elements; /* in the gradient, and in the upstream gradient */
} peer_limits;

peer_limits peer_limits_for(bool weighted);
bool peer_takes_width(int64_t width);
size_t peer_workspace_bytes(const peer_call *call);

/* Both queue their work on the default stream, and leave any error to cudaGetLastError. */
void peer_forward(const peer_call *call);

/* Sorts the ids and sums each row. Unless it `clears` the gradient, the batch's rows must be zero
 * for the result to be right, as some are added to and others are overwritten. */
void peer_backward(const peer_call *call, bool clears);

#ifdef __cplusplus
}
#endif

#endif
