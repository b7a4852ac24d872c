/* The update, which runs if the checks have opened the gate. */
#ifndef TBE_CUDA_STEP_UPDATE_CUH
#define TBE_CUDA_STEP_UPDATE_CUH

#include "cuda/step/verdict.cuh"

namespace tbe_cuda {

/* All that a group needs to know of its row. */
struct updated_row {
    char *weights;
    int64_t element; /* its first, in the state that each weight has */
    int64_t number;  /* among all the trained rows */
    float rate;      /* these three are its table's part of the rule */
    float penalty;
    float shrink;
    float square; /* the row's own state, where it has one */
    int width;
    tbe_dtype dtype;
    bool is_aligned;
};

template <tbe_algorithm Algorithm>
TBE_DEVICE void describe_row(const step_job &job, int table_index, int64_t item, updated_row &row) {
    const tbe_update &update = job.update;
    const tbe_table_desc &table = update.tables[table_index];
    const int64_t id = tbe_item_row(&update, table_index, item);
    const tbe_rule rule =
        update.per_table ? tbe_table_rule(&update, job.gate->rule, table_index) : job.gate->rule;
    row.weights = update.weights + tbe_row_byte(&table, id);
    row.element = tbe_row_gradient(&table, id);
    row.number = table.first_row + id;
    row.rate = rule.rate;
    row.penalty = rule.penalty;
    row.shrink = rule.shrink;
    row.width = static_cast<int>(table.width);
    row.dtype = table.dtype;
    row.square = tbe_has_row_squares(Algorithm) ? update.squares[row.number] : 0.0F;
    row.is_aligned =
        is_aligned(row.weights, row.dtype) &&
        (!tbe_has_means(Algorithm) || is_aligned(update.momentum + row.element, TBE_FP32)) &&
        (!tbe_has_weight_squares(Algorithm) || is_aligned(update.squares + row.element, TBE_FP32));
}

/* A lane's columns of one row. */
template <class Share> struct weight_share {
    typename Share::values weights;
    typename Share::values gradients; /* as the formulas take them */
};

/* The weights come first, so that their latency passes while the gradient is summed. */
template <int Count, class Read>
TBE_DEVICE auto read_share(const tbe_rule &rule, const updated_row &row,
                           const lane_share<Count> &share, Read read_gradient) {
    uint4 weights[Count];
    share.load(row.weights, row.dtype, weights);
    weight_share<lane_share<Count>> own;
    own.gradients = read_gradient(share);
    own.weights = share.widen(weights, row.dtype);
    TBE_UNROLL
    for (int i = 0; i < share.size; i++) {
        own.gradients.at[i] = tbe_effective_gradient(&rule, own.gradients.at[i], own.weights.at[i]);
    }
    return own;
}

template <class Share>
TBE_DEVICE void store_weights(const tbe_rule &rule, const updated_row &row, const Share &share,
                              const typename Share::values &weights) {
    const auto first = static_cast<uint32_t>(row.element + share.column);
    with_float_constant(row.dtype, [&](auto type) {
        constexpr tbe_dtype dtype = decltype(type)::value;
        share.template write<dtype>(row.weights, [&](int i) {
            const uint32_t counter =
                tbe_noise_counter(&rule, first + static_cast<uint32_t>(share.offset(i)));
            return dtype == TBE_FP32
                       ? weights.at[i]
                       : tbe_narrow_weight(weights.at[i], dtype, rule.rounding, tbe_noise(counter));
        });
    });
}

template <class Share>
TBE_DEVICE void update_share(const tbe_update &update, const tbe_rule &rule, float rate,
                             const updated_row &row, const Share &share, weight_share<Share> own) {
    using values = typename Share::values;
    const bool has_means = tbe_has_means(rule.algorithm);
    const bool has_squares = tbe_has_weight_squares(rule.algorithm);
    values means = has_means ? share.read(update.momentum + row.element, TBE_FP32) : values{};
    values squares = has_squares ? share.read(update.squares + row.element, TBE_FP32) : values{};
    TBE_UNROLL
    for (int i = 0; i < Share::size; i++) {
        own.weights.at[i] = tbe_new_weight(&rule, rate, own.weights.at[i], own.gradients.at[i],
                                           &means.at[i], &squares.at[i]);
    }
    if (has_means) {
        share.template write<TBE_FP32>(update.momentum + row.element,
                                       [&](int i) { return means.at[i]; });
    }
    if (has_squares) {
        share.template write<TBE_FP32>(update.squares + row.element,
                                       [&](int i) { return squares.at[i]; });
    }
    store_weights(rule, row, share, own.weights);
}

template <tbe_algorithm Algorithm, class Group, class Read>
TBE_DEVICE void update_row(const tbe_update &update, tbe_rule rule, Group group,
                           const updated_row &row, Read read_gradient) {
    using share = typename Group::share;
    rule.algorithm = Algorithm; /* a constant, which leaves out the others' code */
    rule.rate = row.rate;
    rule.penalty = row.penalty;
    rule.shrink = row.shrink;
    const auto read = [&](const share &own) { return read_share(rule, row, own, read_gradient); };
    if (tbe_has_row_squares(Algorithm)) {
        weight_share<share> held = {};
        const float sum = group.sum_squares(row.width, [&](const share &own) {
            held = read(own);
            return held.gradients;
        });
        float square = row.square;
        const float rate = tbe_row_rate(&rule, sum, row.width, &square);
        if (group.own_lane() == 0) {
            update.squares[row.number] = square;
        }
        /* Only a row that is wider than its group has to be read, or summed, a second time. */
        group.for_each_share(row.width, [&](const share &own) {
            if (!group.holds(row.width)) {
                held = read(own);
            }
            update_share(update, rule, rate, row, own, held);
            held = {};
        });
    } else {
        group.for_each_share(row.width, [&](const share &own) {
            update_share(update, rule, rule.rate, row, own, read(own));
        });
    }
}

template <tbe_algorithm Algorithm, class Gradient>
__global__ void __launch_bounds__(block_threads, Gradient::blocks)
    update_rows(const __grid_constant__ gradient_job<Gradient> whole) {
    const step_job &job = whole.step;
    if (!job.gate->is_open) {
        return;
    }
    /* These have more to hold for each weight, and no need to hold a whole row. */
    constexpr bool has_squares = Algorithm == TBE_ADAGRAD || Algorithm == TBE_ADAMW;
    const tbe_rule rule = job.gate->rule;
    for_each_row<updated_row, has_squares ? step_loads / 2 : step_loads>(
        whole,
        [&](int table, int64_t item, updated_row &row) {
            describe_row<Algorithm>(job, table, item, row);
            return !tbe_is_frozen(&job.update, table);
        },
        [&](auto group, const updated_row &row, auto read_gradient) {
            update_row<Algorithm>(job.update, rule, group, row, read_gradient);
        });
}

template <class Gradient>
tbe_status check_and_update(const tbe_call &call, const gradient_job<Gradient> &job) {
    TBE_TRY(check_step(call, job));
    void (*const kernels[])(gradient_job<Gradient>) = {
        update_rows<TBE_SGD, Gradient>, update_rows<TBE_ADAGRAD, Gradient>,
        update_rows<TBE_ROWWISE_ADAGRAD, Gradient>, update_rows<TBE_ADAMW, Gradient>,
        update_rows<TBE_ROWWISE_ADAM, Gradient>};
    return launch(kernels[job.step.update.settings.algorithm], job.threads(step_waves), call, job);
}

} // namespace tbe_cuda

#endif
