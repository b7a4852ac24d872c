/* One optimizer step for all tables. The conventions of tbe.h hold here too. */
#ifndef TBE_OPTIMIZER_H
#define TBE_OPTIMIZER_H

#include "tbe.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t tbe_algorithm;
enum {
    TBE_SGD = 0,
    TBE_ADAGRAD = 1,
    TBE_ROWWISE_ADAGRAD = 2,
    TBE_ADAMW = 3,
    TBE_ROWWISE_ADAM = 4 /* AdamW, with one second moment for each row */
};

/* Of FP16 and BF16 weights. Rounding to nearest loses every update below half a step. */
typedef int32_t tbe_rounding;
enum { TBE_ROUND_STOCHASTIC = 0, TBE_ROUND_NEAREST = 1 };

enum {
    TBE_HAS_BETAS = 1,
    /* Weight decay shrinks the weights, as it always does in the Adams. Without this flag, SGD and
     * the Adagrads add weight_decay * weight to the gradient, which is an L2 penalty. */
    TBE_DECOUPLED_DECAY = 2
};

/* One table's own settings. Arrays hold it, so it will never grow. */
typedef struct tbe_table_settings {
    double rate_factor;  /* multiplies the learning rate; 0 freezes the table and its state */
    double weight_decay; /* in place of the optimizer's */
} tbe_table_settings;

/* Settings, which may change from step to step, and the state. An algorithm refuses a setting that
 * it lacks. */
typedef struct tbe_optimizer {
    uint32_t struct_size;
    uint32_t flags; /* TBE_HAS_BETAS, TBE_DECOUPLED_DECAY */
    tbe_algorithm algorithm;
    tbe_rounding rounding;
    uint64_t seed; /* of stochastic rounding */
    double learning_rate;
    double epsilon; /* by default 1e-10 for the Adagrads, and 1e-8 for the Adams */
    double beta1;   /* the Adams'; by default 0.9 */
    double beta2;   /* and 0.999 */
    double weight_decay;

    /* Optional, on the layout's device: a factor for the gradient, such as 1 / loss scale. Unless
     * `skip` is set, a factor of 0 skips the step, and is no error. */
    const float *gradient_scale;

    /* The whole state: on the layout's device, aligned to its elements, and zero at first. For an
     * initial accumulator value, fill `squares` with that instead. */
    tbe_buffer steps;    /* an int64: the steps taken, without those that failed or were skipped */
    tbe_buffer momentum; /* the Adams: an FP32 per weight, in the dense gradient's order */
    tbe_buffer squares;  /* Adagrad and AdamW: likewise. The row-wise two: an FP32 per row */

    /* Optional, and on the layout's device, so that a captured graph reads them at each replay. */
    const float *device_learning_rate; /* in place of learning_rate */
    const float *skip;                 /* any value but 0 skips the step, and is no error */
    tbe_buffer per_table;              /* a tbe_table_settings for each table */
} tbe_optimizer;

/* Checks the settings as a step would, except those on the device, and sets the `bytes` of the
 * state's three buffers for the optimizer's algorithm. Some may be 0. */
TBE_API tbe_status tbe_size_optimizer(const tbe_layout *layout, tbe_optimizer *optimizer);

/* Updates weights and state from gradients->tables, or those rows alone that gradients->sparse
 * names. The context needs a workspace, and one for any batch will do.
 *
 * It checks first, and changes nothing if the gradient is not finite, if a sparse one has a bad
 * row, or if the context's fault record holds a bad id or offset from an earlier call. */
TBE_API tbe_status tbe_step(const tbe_layout *layout, tbe_buffer weights,
                            const tbe_gradients *gradients, const tbe_optimizer *optimizer,
                            const tbe_context *context);

/* ---- The fused step, which stores no gradient ----------------------------------------------- */

enum { TBE_MAX_MICRO_BATCHES = 1 << 16 };

/* What one tbe_backward takes. Arrays hold it, so it will never grow.
 *
 * A list of them stands for the sum of their gradients, added in the list's order. The list is host
 * memory. Its upstream gradients must have one type, and its totals must be within the limits of
 * one batch. */
typedef struct tbe_micro_batch {
    const tbe_batch *batch;
    const tbe_const_matrix *upstream;
} tbe_micro_batch;

/* The workspace of the two calls below: enough for at most this many micro-batches, which have at
 * most these counts in total. */
TBE_API tbe_status tbe_fused_workspace_bytes(const tbe_layout *layout, int64_t num_micro_batches,
                                             int64_t num_ids, int64_t num_bags, size_t *bytes);

/* Sums each touched row's gradient, and updates the row at once. It gives the bits and the errors
 * of a sparse tbe_backward followed by tbe_step, and after an error nothing has changed. */
TBE_API tbe_status tbe_fused_step(const tbe_layout *layout, tbe_buffer weights,
                                  const tbe_micro_batch *micro_batches, int64_t num_micro_batches,
                                  const tbe_optimizer *optimizer, const tbe_context *context);

/* It lies on the device, so it will never grow. Both are NaN if the gradient has a NaN, or if its
 * scale is not finite. */
typedef struct tbe_norms {
    float l2;      /* infinite if the sum of the squares is too large for FP32 */
    float largest; /* magnitude */
} tbe_norms;

/* Measures the gradient that tbe_fused_step would apply, for clipping or for loss scaling. `scale`
 * is optional, and multiplies the gradient first. It and `norms` are on the layout's device. */
TBE_API tbe_status tbe_gradient_norms(const tbe_layout *layout,
                                      const tbe_micro_batch *micro_batches,
                                      int64_t num_micro_batches, const float *scale,
                                      tbe_norms *norms, const tbe_context *context);

/* The same for any layout. The gradient of max pooling depends on the weights, so the call above
 * refuses a layout that pools a float table by max. */
TBE_API tbe_status tbe_gradient_norms_with_weights(const tbe_layout *layout, tbe_buffer weights,
                                                   const tbe_micro_batch *micro_batches,
                                                   int64_t num_micro_batches, const float *scale,
                                                   tbe_norms *norms, const tbe_context *context);

#ifdef __cplusplus
}
#endif

#endif
