/* Weights under an optimizer, in guarded host memory. Tests may tamper with the fields. */
#ifndef TESTS_SUPPORT_TRAINING_H
#define TESTS_SUPPORT_TRAINING_H

#include "support/sparse.h"
#include "tbe/optimizer.h"

#define FOR_EACH_ALGORITHM(name)                                                                   \
    for (tbe_algorithm name = TBE_SGD; (name) <= TBE_ROWWISE_ADAM; (name)++)

typedef struct training {
    problem problem;
    tbe_layout *layout;
    tbe_buffer weights;
    tbe_gradients gradients;
    tbe_optimizer optimizer;
    tbe_context context;
    tbe_report report;
} training;

bool is_adam(tbe_algorithm algorithm);
bool is_rowwise(tbe_algorithm algorithm);

/* For a setting that lies on the layout's device. */
float *new_float(float value);

/* With the problem's tables and values, and a dense gradient of zeros in its gradient_dtype. */
training *begin_training(const problem *p, tbe_algorithm algorithm);

/* The same weights and state in new memory, on another layout. It shares the gradient. */
training *copy_training(const training *t, tbe_layout *layout);

/* Gives every table the optimizer's own settings, as an array for the test to change. */
tbe_table_settings *add_table_settings(training *t);

/* Fills the dense gradient. About one row in `sparsity` is not zero. */
void draw_gradient(training *t, uint64_t seed, int64_t sparsity);

/* The rows of the dense gradient that are not zero. */
tbe_gradients sparse_form(const training *t);

tbe_status run_step(training *t);

int64_t steps_taken(const training *t);
double weight_at(const training *t, int64_t table, int64_t element);

/* Weights and state are the same, byte for byte. */
bool same_training(const training *a, const training *b);

#endif
