/* A graph holds no handle, so each call finds its layout by the spec's text. */
#ifndef TBE_TORCH_LAYOUTS_H
#define TBE_TORCH_LAYOUTS_H

#include "torch/spec.h"
#include "torch/tensors.h"

typedef struct known_layout {
    spec shapes;
    tbe_layout *layout;
} known_layout;

/* For the type and the device of these weights, or NULL after a failure. Any thread may call. */
const known_layout *hold_layout(const char *text, const array *weights);

/* NULL is allowed. */
void release_layout(const known_layout *held);

#endif
