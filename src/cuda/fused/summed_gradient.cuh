/* A gradient that is never stored: each lane sums its columns of a row in registers, when it needs
 * them. Its items are numbered as a dense gradient's, and only the touched ones are visited. */
#ifndef TBE_CUDA_FUSED_SUMMED_GRADIENT_CUH
#define TBE_CUDA_FUSED_SUMMED_GRADIENT_CUH

#include "cuda/fused/workspace.cuh"

namespace tbe_cuda {

struct prepared_gradient {
    fused_workspace space;
    int64_t num_ids;
    int64_t most_items;
    tbe_dtype upstream_dtype;
};

/* Max pooling's terms take more registers, which other layouts should not have to give. */
template <bool HasMax> struct summed_gradient : prepared_gradient {
    static constexpr int blocks = HasMax ? max_backward_blocks : backward_blocks;

    TBE_DEVICE bool needs_check(const step_job &job) const {
        return !tbe_bound_is_usable(
            job.update.settings.algorithm, tbe_bits_float(space.header->largest_upstream),
            tbe_bits_float(space.header->largest_factor), num_ids, tbe_gradient_scale(&job.update));
    }

    template <class Visit> TBE_DEVICE void for_each_item(const step_job &job, Visit visit) const {
        for_each_index(job.lanes, space.header->num_rows, [&](int64_t index) {
            const touched_row row = space.rows[index];
            visit(table_holding(job.update, row.key), row.key,
                  [&](int64_t column, int columns) { return sum_row(row, column, columns); });
        });
    }

  private:
    /* Terms in flight. The update holds the weights and its rule in registers meanwhile. */
    static constexpr int loads = 4;

    TBE_DEVICE step_floats sum_row(const touched_row &row, int64_t column, int columns) const {
        step_floats total = {};
        TBE_KEEP_LOOP
        for (int first = row.first_entry; first < row.end_entry;) {
            const auto end = static_cast<int>(run_ends(space.list)[first]);
            const step_floats sum =
                end - first <= most_short_terms
                    ? sum_short_run(first, end, column, columns)
                    : load_columns(space.run_sums + run_sum_start(space.list, first), TBE_FP32,
                                   column, columns);
            TBE_UNROLL
            for (int i = 0; i < step_columns; i++) {
                total.at[i] += sum.at[i];
            }
            first = end;
        }
        return total;
    }

    TBE_DEVICE resolved_term term_at(int entry, int64_t column) const {
        resolved_term term = space.list.terms[space.list.positions.current[entry]];
        term.upstream = in_global_memory(term.upstream) + column * float_bytes(upstream_dtype);
        return term;
    }

    /* For the terms from entry `first` on, of which there are `count`. */
    template <int Count>
    TBE_DEVICE void keep_won(const resolved_term *terms, int first, int count, int64_t column,
                             uint4 (&vectors)[Count]) const {
        if constexpr (HasMax) {
            const auto position = [&](int i) {
                return i < count && terms[i].is_maximum ? space.list.positions.current[first + i]
                                                        : not_by_max;
            };
            space.list.wins.keep_won<step_columns>(position, column, upstream_dtype, vectors);
        }
    }

    /* Adds up to `loads` terms, and returns how many. That is 0 unless each is one aligned load. */
    TBE_DEVICE int add_aligned_terms(int first, int end, int64_t column, step_floats &sum) const {
        const int count = min(end - first, loads);
        resolved_term terms[loads];
        unsigned misfit = 0;
        TBE_UNROLL
        for (int i = 0; i < loads; i++) {
            terms[i] = term_at(first + min(i, count - 1), column);
            misfit |= low_bits(terms[i].upstream);
        }
        if ((misfit & static_cast<unsigned>(bytes_of(step_columns, upstream_dtype) - 1)) != 0) {
            return 0;
        }
        const auto source = [&](int i) { return terms[i].upstream; };
        const unsigned wanted = first_bits(static_cast<unsigned>(count), loads);
        uint4 vectors[loads] = {};
        if (upstream_dtype == TBE_FP32) {
            load_vectors(source, wanted, {vector_bytes, vector_bytes}, vectors);
        } else {
            load_vectors(source, wanted, {vector_bytes / 2, vector_bytes / 2}, vectors);
        }
        keep_won(terms, first, count, column, vectors);
        TBE_UNROLL
        for (int i = 0; i < loads; i++) {
            if (i < count) {
                add_term(sum, terms[i].factor, vectors[i], upstream_dtype);
            }
        }
        return count;
    }

    /* Loading several terms in pieces would cost every row its registers, so those go singly. */
    TBE_DEVICE step_floats sum_short_run(int entry, int end, int64_t column, int columns) const {
        step_floats sum = {};
        TBE_KEEP_LOOP
        while (columns == step_columns && entry < end) {
            const int added = add_aligned_terms(entry, end, column, sum);
            if (added == 0) {
                break;
            }
            entry += added;
        }
        TBE_KEEP_LOOP
        for (; entry < end; entry++) {
            const resolved_term term = term_at(entry, column);
            uint4 vector[] = {load_vector(term.upstream, bytes_of(columns, upstream_dtype))};
            keep_won(&term, entry, 1, column, vector);
            add_term(sum, term.factor, vector[0], upstream_dtype);
        }
        return sum;
    }
};

/* Queues all that has to come before a kernel reads the gradient. */
tbe_status prepare_gradient(const tbe_call &call, const tbe_sources &sources, const char *weights,
                            prepared_gradient *gradient);

/* Prepares the gradient, and calls `use` with the summed_gradient that can read it. */
template <class Use>
tbe_status with_summed_gradient(const tbe_call &call, const tbe_sources &sources,
                                const char *weights, Use use) {
    prepared_gradient gradient;
    TBE_TRY(prepare_gradient(call, sources, weights, &gradient));
    return gradient.space.list.wins.data ? use(summed_gradient<true>{gradient})
                                         : use(summed_gradient<false>{gradient});
}

} // namespace tbe_cuda

#endif
