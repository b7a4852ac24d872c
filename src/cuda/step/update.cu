/* The update, which runs if the check has opened the gate. */
#include "cuda/host/resident.cuh"
#include "cuda/operations.cuh"
#include "cuda/step/job.cuh"

namespace tbe_cuda {
namespace {

static_assert(warp_lanes * step_columns == TBE_SQUARE_LANES, "a warp holds the partial sums");

/* A group below a warp covers the widest row, and the partial sums past that are +0. */
TBE_DEVICE float sum_squares(const step_job &job, const tbe_rule &rule, const char *gradient,
                             int64_t width, unsigned group) {
    step_floats sums = {};
    for_each_vector(job, width, [&](int64_t column, int columns) {
        const step_floats values =
            load_columns(gradient, job.update.gradient_dtype, column, columns);
        TBE_UNROLL
        for (int i = 0; i < step_columns; i++) {
            const float scaled = values.at[i] * rule.scale;
            sums.at[i] += scaled * scaled;
        }
    });
    for (int apart = job.lanes / 2; apart > 0; apart /= 2) {
        TBE_UNROLL
        for (float &sum : sums.at) {
            sum += __shfl_xor_sync(group, sum, apart);
        }
    }
    return (sums.at[0] + sums.at[2]) + (sums.at[1] + sums.at[3]);
}

/* The first lane alone touches the row's state. The others' zeros let a sum hand it round. */
TBE_DEVICE float raise_row_square(const step_job &job, const tbe_rule &rule, const char *gradient,
                                  int64_t width, float *state) {
    const unsigned first_lane = threadIdx.x % warp_lanes & (0U - static_cast<unsigned>(job.lanes));
    const unsigned group = ~0U >> (warp_lanes - job.lanes) << first_lane;
    const float sum = sum_squares(job, rule, gradient, width, group);
    float square = 0.0F;
    if (first_column(job) == 0) {
        square = *state = tbe_raise_row_square(*state, sum, width);
    }
    for (int apart = job.lanes / 2; apart > 0; apart /= 2) {
        square += __shfl_xor_sync(group, square, apart);
    }
    return square;
}

TBE_DEVICE void store_state(float *state, int64_t element, int columns, const step_floats &values) {
    store_floats(reinterpret_cast<char *>(state + element), TBE_FP32, columns, values);
}

template <tbe_algorithm Algorithm>
TBE_DEVICE void update_row(const step_job &job, const tbe_rule &rule, int table, int64_t item) {
    constexpr bool has_means = Algorithm == TBE_ADAMW;
    constexpr bool has_squares = Algorithm == TBE_ADAGRAD || has_means;
    const tbe_update &update = job.update;
    const tbe_table_desc &desc = update.tables[table];
    const int64_t row = tbe_item_row(&update, table, item);
    const char *gradient = tbe_item_gradient(&update, table, item);
    char *weights = update.weights + tbe_row_byte(&desc, row);
    float divisor = 1.0F;
    if constexpr (Algorithm == TBE_ROWWISE_ADAGRAD) {
        float *state = update.squares + desc.first_row + row;
        divisor = tbe_row_divisor(&rule, raise_row_square(job, rule, gradient, desc.width, state));
    }
    for_each_vector(job, desc.width, [&](int64_t column, int columns) {
        const int64_t element = tbe_row_gradient(&desc, row) + column;
        const step_floats g = load_columns(gradient, update.gradient_dtype, column, columns);
        step_floats w = load_columns(weights, update.dtype, column, columns);
        step_floats means =
            has_means ? load_columns(update.momentum, TBE_FP32, element, columns) : step_floats{};
        step_floats squares =
            has_squares ? load_columns(update.squares, TBE_FP32, element, columns) : step_floats{};
        TBE_UNROLL
        for (int i = 0; i < step_columns; i++) {
            const float scaled = g.at[i] * rule.scale;
            w.at[i] = has_means ? tbe_adamw(&rule, w.at[i], scaled, &means.at[i], &squares.at[i])
                      : has_squares ? tbe_adagrad(&rule, w.at[i], scaled, &squares.at[i])
                                    : tbe_descend(w.at[i], rule.rate, scaled / divisor);
            if (update.dtype != TBE_FP32) {
                w.at[i] = tbe_narrow_weight(w.at[i], update.dtype, rule.rounding,
                                            tbe_noise(&rule, static_cast<uint32_t>(element + i)));
            }
        }
        store_floats(weights + column * tbe_dtype_bytes(update.dtype), update.dtype, columns, w);
        if (has_means) {
            store_state(update.momentum, element, columns, means);
        }
        if (has_squares) {
            store_state(update.squares, element, columns, squares);
        }
    });
}

template <tbe_algorithm Algorithm>
__global__ void __launch_bounds__(block_threads, backward_blocks)
    update_rows(const __grid_constant__ step_job job) {
    if (job.gate->is_open) {
        const tbe_rule rule = job.gate->rule;
        for_each_item(
            job, [&](int table, int64_t item) { update_row<Algorithm>(job, rule, table, item); });
    }
}

} // namespace

tbe_status step(const tbe_call &call, const tbe_update &update) {
    const tbe_layout &layout = *call.layout;
    /* The smallest workspace has 256 bytes and more. */
    static_assert(sizeof(step_gate) + alignof(step_gate) <= 256);
    char *space = static_cast<char *>(call.workspace.data);
    space += (0 - reinterpret_cast<uintptr_t>(space)) % alignof(step_gate);
    step_job job = {update, reinterpret_cast<step_gate *>(space), call.record, 1};
    job.update.tables = layout.resident->tables;
    while (job.lanes < tbe_min(row_lanes(layout.widest, TBE_FP32), warp_lanes)) {
        job.lanes *= 2;
    }
    const int64_t threads =
        tbe_min(update.most_items, 8 * layout.resident->filling_threads / job.lanes) * job.lanes;
    TBE_TRY(check_step(call, job, threads));

    void (*const kernels[])(step_job) = {update_rows<TBE_SGD>, update_rows<TBE_ADAGRAD>,
                                         update_rows<TBE_ROWWISE_ADAGRAD>, update_rows<TBE_ADAMW>};
    return launch(kernels[update.settings.algorithm], threads, call, job);
}

} // namespace tbe_cuda
