#ifndef TBE_TORCH_LOOKUP_H
#define TBE_TORCH_LOOKUP_H

#include "torch/libtorch.h"

/* The torch_kernel of both operators, on every device. It fails by throwing a c10::Error. */
void run_lookup(torch_value *stack, uint64_t num_arguments, uint64_t num_results);

#endif
