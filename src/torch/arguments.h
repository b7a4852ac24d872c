/* The operators' schemas, and their arguments once they are off PyTorch's stack. */
#ifndef TBE_TORCH_ARGUMENTS_H
#define TBE_TORCH_ARGUMENTS_H

#include "torch/tensors.h"

/* A test holds these equal to those of python/densetbe/torch/_passes/operators.py. */
#define FORWARD_ARGUMENTS                                                                          \
    "Tensor weights, Tensor indices, Tensor offsets, Tensor? per_sample_weights, "                 \
    "SymInt[]? batch_sizes, str spec, bool skip_bad_ids, ScalarType output_dtype"
#define FORWARD_SCHEMA "forward(" FORWARD_ARGUMENTS ") -> Tensor"
#define LOOKUP_SCHEMA                                                                              \
    "lookup(" FORWARD_ARGUMENTS ", Tensor? feature_requires_grad, Tensor? grad_carrier, "          \
    "bool needs_fp32_gradient, SymInt[]? bag_lengths=None, str? gradient_spec=None) -> Tensor"

/* It owns them all. The optional ones may be NULL. */
typedef struct arguments {
    array weights;
    array ids;
    array offsets;
    array sample_weights;
    torch_list *batch_sizes;
    torch_list *bag_lengths;
    torch_string *spec;
    bool skips_bad_ids;
    int32_t output_dtype; /* PyTorch's */
} arguments;

/* Of either operator. Those that only a gradient needs are released at once. */
arguments take_arguments(const torch_value *stack, uint64_t count);

/* Describes the tensors and checks the batch's, whose data it also finds. */
bool read_tensors(arguments *a);

void release_arguments(const arguments *a);

#endif
