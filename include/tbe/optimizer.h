/* One optimizer step for all tables. The conventions of tbe.h hold here too. */
#ifndef TBE_OPTIMIZER_H
#define TBE_OPTIMIZER_H

#include "tbe.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t tbe_algorithm;
enum { TBE_SGD = 0, TBE_ADAGRAD = 1, TBE_ROWWISE_ADAGRAD = 2, TBE_ADAMW = 3 };

/* Of FP16 and BF16 weights. Rounding to nearest loses every update below half a step. */
typedef int32_t tbe_rounding;
enum { TBE_ROUND_STOCHASTIC = 0, TBE_ROUND_NEAREST = 1 };

enum { TBE_HAS_BETAS = 1 };

/* Settings, which may change from step to step, and the state. An algorithm refuses a setting that
 * it lacks. */
typedef struct tbe_optimizer {
    uint32_t struct_size;
    uint32_t flags; /* TBE_HAS_BETAS */
    tbe_algorithm algorithm;
    tbe_rounding rounding;
    uint64_t seed; /* of stochastic rounding */
    double learning_rate;
    double epsilon;      /* by default 1e-10 for the Adagrads, and 1e-8 for AdamW */
    double beta1;        /* AdamW's; by default 0.9 */
    double beta2;        /* and 0.999 */
    double weight_decay; /* AdamW's */

    /* Optional, on the layout's device: a factor for the gradient, such as 1 / loss scale. A factor
     * of 0 skips the step, and is no error. */
    const float *gradient_scale;

    /* The whole state: on the layout's device, aligned to its elements, and zero at first. */
    tbe_buffer steps;    /* an int64: the steps taken, without those that failed or were skipped */
    tbe_buffer momentum; /* AdamW: an FP32 per weight, in the dense gradient's order */
    tbe_buffer squares;  /* Adagrad and AdamW: likewise. Row-wise Adagrad: an FP32 per row */
} tbe_optimizer;

/* Checks the settings as a step would, and sets the `bytes` of the state's three buffers for the
 * optimizer's algorithm. Some may be 0. */
TBE_API tbe_status tbe_size_optimizer(const tbe_layout *layout, tbe_optimizer *optimizer);

/* Updates weights and state from gradients->tables, or those rows alone that gradients->sparse
 * names. The context needs a workspace, and one for any batch will do.
 *
 * It checks first, and changes nothing if the gradient is not finite, if a sparse one has a bad
 * row, or if the context's fault record holds a bad id or offset from an earlier call. */
TBE_API tbe_status tbe_step(const tbe_layout *layout, tbe_buffer weights,
                            const tbe_gradients *gradients, const tbe_optimizer *optimizer,
                            const tbe_context *context);

#ifdef __cplusplus
}
#endif

#endif
