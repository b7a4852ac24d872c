/* The update, which runs if the checks have opened the gate. */
#ifndef TBE_CUDA_STEP_UPDATE_CUH
#define TBE_CUDA_STEP_UPDATE_CUH

#include "cuda/step/squares.cuh"
#include "cuda/step/verdict.cuh"

namespace tbe_cuda {

/* A lane's columns of one row. */
struct weight_vector {
    step_floats weights;
    step_floats gradients; /* as the formulas take them */
};

/* The weights come first, so that their latency passes while the gradient is summed. */
template <class Load>
TBE_DEVICE weight_vector load_weight_vector(const tbe_rule &rule, const char *row, tbe_dtype dtype,
                                            Load load_gradient, int64_t column, int columns) {
    const packed weights =
        load_packed<step_columns>(row + column * float_bytes(dtype), bytes_of(columns, dtype));
    const step_floats sums = load_gradient(column, columns);
    weight_vector vector = {unpack<step_columns>(weights, dtype), {}};
    TBE_UNROLL
    for (int i = 0; i < step_columns; i++) {
        vector.gradients.at[i] = tbe_effective_gradient(&rule, sums.at[i], vector.weights.at[i]);
    }
    return vector;
}

TBE_DEVICE void store_state(float *state, int64_t element, int columns, const step_floats &values) {
    store_floats(reinterpret_cast<char *>(state + element), TBE_FP32, columns, values);
}

/* Updates the state of the columns that start at `element`, and returns their weights to store. */
TBE_DEVICE step_floats update_vector(const tbe_update &update, const tbe_rule &rule, float rate,
                                     tbe_dtype dtype, const weight_vector &old, int64_t element,
                                     int columns) {
    const bool has_means = tbe_has_means(rule.algorithm);
    const bool has_squares = tbe_has_weight_squares(rule.algorithm);
    step_floats means =
        has_means ? load_columns(update.momentum, TBE_FP32, element, columns) : step_floats{};
    step_floats squares =
        has_squares ? load_columns(update.squares, TBE_FP32, element, columns) : step_floats{};
    step_floats weights;
    TBE_UNROLL
    for (int i = 0; i < step_columns; i++) {
        weights.at[i] = tbe_new_weight(&rule, rate, old.weights.at[i], old.gradients.at[i],
                                       &means.at[i], &squares.at[i]);
        if (dtype != TBE_FP32) {
            const uint32_t counter = tbe_noise_counter(&rule, static_cast<uint32_t>(element + i));
            weights.at[i] =
                tbe_narrow_weight(weights.at[i], dtype, rule.rounding, tbe_noise(counter));
        }
    }
    if (has_means) {
        store_state(update.momentum, element, columns, means);
    }
    if (has_squares) {
        store_state(update.squares, element, columns, squares);
    }
    return weights;
}

template <tbe_algorithm Algorithm, class Load>
TBE_DEVICE void update_row(const step_job &job, tbe_rule rule, const tbe_table_desc &table,
                           int64_t row, Load load_gradient) {
    rule.algorithm = Algorithm; /* a constant, which leaves out the others' code */
    const tbe_update &update = job.update;
    char *weights = update.weights + tbe_row_byte(&table, row);
    const auto load = [&](int64_t column, int columns) {
        return load_weight_vector(rule, weights, table.dtype, load_gradient, column, columns);
    };
    weight_vector held = {};
    float rate = rule.rate;
    if (tbe_has_row_squares(Algorithm)) {
        const float sum = sum_squares(job.lanes, table.width, [&](int64_t column, int columns) {
            held = load(column, columns);
            return held.gradients;
        });
        if (first_column(job.lanes) == 0) {
            rate = tbe_row_rate(&rule, sum, table.width, update.squares + table.first_row + row);
        }
        rate = __shfl_sync(group_mask(job.lanes), rate, group_leader(job.lanes));
    }
    /* Only a row that is wider than its group has to be read, or summed, a second time. */
    const bool holds_row =
        tbe_has_row_squares(Algorithm) && row_lanes(table.width, TBE_FP32) <= job.lanes;
    for_each_vector(job.lanes, table.width, [&](int64_t column, int columns) {
        if (!holds_row) {
            held = load(column, columns);
        }
        const int64_t element = tbe_row_gradient(&table, row) + column;
        store_floats(weights + column * float_bytes(table.dtype), table.dtype, columns,
                     update_vector(update, rule, rate, table.dtype, held, element, columns));
    });
}

template <tbe_algorithm Algorithm, class Gradient>
__global__ void __launch_bounds__(block_threads, Gradient::blocks)
    update_rows(const __grid_constant__ gradient_job<Gradient> whole) {
    const step_job &job = whole.step;
    const tbe_update &update = job.update;
    if (!job.gate->is_open) {
        return;
    }
    tbe_rule rule = job.gate->rule;
    whole.gradient.for_each_item(job, [&](int table, int64_t item, auto load_gradient) {
        if (tbe_is_frozen(&update, table)) {
            return;
        }
        if (update.per_table) {
            rule = tbe_table_rule(&update, rule, table);
        }
        update_row<Algorithm>(job, rule, update.tables[table], tbe_item_row(&update, table, item),
                              load_gradient);
    });
}

template <class Gradient>
tbe_status check_and_update(const tbe_call &call, const gradient_job<Gradient> &job) {
    TBE_TRY(check_step(call, job));
    void (*const kernels[])(gradient_job<Gradient>) = {
        update_rows<TBE_SGD, Gradient>, update_rows<TBE_ADAGRAD, Gradient>,
        update_rows<TBE_ROWWISE_ADAGRAD, Gradient>, update_rows<TBE_ADAMW, Gradient>,
        update_rows<TBE_ROWWISE_ADAM, Gradient>};
    return launch(kernels[job.step.update.settings.algorithm], striding_threads(call, job), call,
                  job);
}

} // namespace tbe_cuda

#endif
