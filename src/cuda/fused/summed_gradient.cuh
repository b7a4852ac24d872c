/* A gradient that is never stored: each lane sums its columns of a row in registers, when it needs
 * them. Its items are numbered as a dense gradient's, and only the touched ones are visited. */
#ifndef TBE_CUDA_FUSED_SUMMED_GRADIENT_CUH
#define TBE_CUDA_FUSED_SUMMED_GRADIENT_CUH

#include "cuda/fused/workspace.cuh"

namespace tbe_cuda {

struct prepared_gradient {
    fused_workspace space;
    int64_t most_slots; /* a slot is an entry of the sorted list, so this is the number of ids */
    tbe_dtype upstream_dtype;
};

/* Max pooling's terms take more registers, which other layouts should not have to give. */
template <bool HasMax> struct summed_gradient : prepared_gradient {
    static constexpr int blocks = HasMax ? max_backward_blocks : backward_blocks;

    /* A tile's entries, and as many more as a short run that starts there can reach. */
    struct staged {
        resolved_term terms[block_threads + most_short_terms];
        run_mark marks[block_threads + most_short_terms];
        int first;
        int count;
    };
    using source = int; /* the row's first entry */

    TBE_DEVICE int64_t count_slots(const step_job & /*job*/) const {
        return space.list.header->has_failed ? 0 : most_slots;
    }

    TBE_DEVICE bool needs_check(const step_job &job) const {
        return !tbe_bound_is_usable(job.update.settings.algorithm,
                                    tbe_bits_float(space.header->largest_upstream),
                                    tbe_bits_float(space.header->largest_factor), most_slots,
                                    tbe_gradient_scale(&job.update));
    }

    template <class Add>
    TBE_DEVICE void stage(const step_job &job, slot_range slots, staged &tile, Add add) const {
        const workspace &list = space.list;
        const auto first = static_cast<int>(slots.first);
        const auto count =
            static_cast<int>(tbe_min(slots.count + most_short_terms, most_slots - first));
        const auto thread = static_cast<int>(threadIdx.x);
        if (thread == 0) {
            tile.first = first;
            tile.count = count;
        }
        TBE_UNROLL
        for (int i = thread; i < block_threads + most_short_terms; i += block_threads) {
            if (i < count && key_at(list, first + i) != list.ignored_key) {
                tile.terms[i] = list.terms[list.positions.current[first + i]];
                tile.marks[i] = run_marks(list)[first + i];
            }
        }
        if (thread >= slots.count) {
            return;
        }
        const int entry = first + thread;
        const uint64_t key = key_at(list, entry);
        if (key != list.ignored_key && (entry == 0 || key_at(list, entry - 1) != key)) {
            const auto item = static_cast<int64_t>(key);
            add(table_holding(job.update, item), item, entry, !space.header->has_misfit);
        }
    }

    template <int Count>
    TBE_DEVICE auto read(const step_job & /*job*/, const staged &tile, int first,
                         const lane_share<Count> &share) const {
        typename lane_share<Count>::values total = {};
        TBE_KEEP_LOOP
        for (bool goes_on = true; goes_on;) {
            const run_mark mark = first - tile.first < tile.count ? tile.marks[first - tile.first]
                                                                  : run_marks(space.list)[first];
            const int end = mark.end();
            const auto sum =
                end - first <= most_short_terms
                    ? sum_short_run(tile, first, end, share)
                    : share.read(space.run_sums + run_sum_start(space.list, first), TBE_FP32);
            TBE_UNROLL
            for (int i = 0; i < share.size; i++) {
                total.at[i] += sum.at[i];
            }
            first = end;
            goes_on = mark.row_goes_on();
        }
        return total;
    }

  private:
    /* Only a row of several runs can reach past what is staged. */
    TBE_DEVICE resolved_term term_at(const staged &tile, int entry) const {
        return entry - tile.first < tile.count
                   ? tile.terms[entry - tile.first]
                   : space.list.terms[space.list.positions.current[entry]];
    }

    template <int Count>
    TBE_DEVICE auto sum_short_run(const staged &tile, int first, int end,
                                  const lane_share<Count> &share) const {
        constexpr int at_once = step_loads / Count;
        typename lane_share<Count>::values sum = {};
        TBE_KEEP_LOOP
        while (first < end) {
            const int count = at_once == 1 ? 1 : min(end - first, at_once);
            resolved_term terms[at_once];
            TBE_UNROLL
            for (int i = 0; i < at_once; i++) {
                terms[i] = term_at(tile, first + min(i, count - 1));
            }
            uint4 vectors[step_loads];
            share.load_rows([&](int i) { return terms[i].upstream; }, count, upstream_dtype,
                            vectors);
            if constexpr (HasMax) {
                const auto position = [&](int i) {
                    const bool is_loaded = i / Count < count && share.has(i % Count * step_columns);
                    return is_loaded && terms[i / Count].is_maximum
                               ? space.list.positions.current[first + i / Count]
                               : not_by_max;
                };
                space.list.wins.keep_won<step_columns>(
                    position, [&](int i) { return share.column + i % Count * stretch_columns; },
                    upstream_dtype, vectors);
            }
            with_float_constant(upstream_dtype, [&](auto type) {
                TBE_UNROLL
                for (int i = 0; i < at_once; i++) {
                    if (i < count) {
                        add_values(sum, terms[i].factor,
                                   share.template widen<decltype(type)::value>(vectors +
                                                                               int64_t{i} * Count));
                    }
                }
            });
            first += count;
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
