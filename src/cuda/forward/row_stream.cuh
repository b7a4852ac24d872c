/* The loop that loads rows. Each lane group has a range of ids, and takes it in rounds. Its lanes
 * check a few ids each and stage them in shared memory, and then every lane loads its vector of
 * all those rows. */
#ifndef TBE_CUDA_FORWARD_ROW_STREAM_CUH
#define TBE_CUDA_FORWARD_ROW_STREAM_CUH

#include "cuda/forward/tile.cuh"

namespace tbe_cuda {

/* An ignored id is staged as this row with this factor, which spares the loop below a test. Their
 * product is -0, and adding that changes no sum, not even a -0. */
__device__ const uint4 zeros[warp_lanes] = {};
constexpr float ignored_factor = -0.0F;

TBE_DEVICE const char *ignored_row() { return reinterpret_cast<const char *>(zeros); }

/* One lane's loads in flight, from 1 to `Count` staged terms. */
template <tbe_dtype Type, int Count> class loaded_rows {
  public:
    TBE_DEVICE loaded_rows(const bag_tile &tile, unsigned slot, unsigned terms, unsigned lane_byte,
                           load_shape shape)
        : tile_(tile), slot_(slot), terms_(terms) {
        const auto row = [&](int i) { return in_global_memory((tile.terms.rows + slot)[i]); };
        load_lanes<Type>(
            [&](int i) { return row(i) + lane_byte; },
            [&](int i) { return row(i) + (row(i) == ignored_row() ? 0U : tile.code_bytes); },
            first_bits(terms, Count), shape, vectors_);
    }

    TBE_DEVICE bool is_empty() const { return terms_ == 0; }

    TBE_DEVICE void add_all(running_sum<Type> &sum) const {
        count_used(terms_, sum);
        TBE_UNROLL
        for (unsigned i = 0; i < Count; i++) {
            add_term<Type>(sum.values, (tile_.terms.factors + slot_)[i], vectors_[i]);
            if (terms_ == i + 1) {
                break;
            }
        }
    }

    /* Calls visit(index, values) for each id that is not ignored, in order. */
    template <class Visit> TBE_DEVICE void for_each_used(Visit visit) const {
        TBE_UNROLL
        for (unsigned i = 0; i < Count; i++) {
            if (i < terms_ && (tile_.terms.rows + slot_)[i] != ignored_row()) {
                visit(i, values_of<lane_columns(Type)>({vectors_[i], {}}, Type));
            }
        }
    }

    /* The others move up, so that the caller's loop needs no index into registers. */
    TBE_DEVICE void add_next(running_sum<Type> &sum) {
        count_used(1, sum);
        add_term<Type>(sum.values, tile_.terms.factors[slot_], vectors_[0]);
        TBE_UNROLL
        for (int i = 1; i < Count; i++) {
            vectors_[i - 1] = vectors_[i];
        }
        slot_++;
        terms_--;
    }

  private:
    TBE_DEVICE void count_used(unsigned terms, running_sum<Type> &sum) const {
        sum.used_ids += terms;
        TBE_KEEP_LOOP
        for (unsigned i = 0; tile_.counts_ignored_ids && i < terms; i++) {
            sum.used_ids -= tile_.terms.rows[slot_ + i] == ignored_row();
        }
    }

    const bag_tile &tile_;
    unsigned slot_;
    unsigned terms_;
    uint4 vectors_[Count] = {};
};

/* Ids or offsets, with all the loads in flight at once whatever their type. */
template <int Count>
TBE_DEVICE void load_indices(tbe_indices indices, const unsigned (&positions)[Count],
                             int64_t (&values)[Count]) {
    const auto load = [&](const auto *array) {
        TBE_UNROLL
        for (int i = 0; i < Count; i++) {
            values[i] = array[positions[i]];
        }
    };
    if (indices.is_64bit) {
        load(static_cast<const int64_t *>(indices.data));
    } else {
        load(static_cast<const int32_t *>(indices.data));
    }
}

TBE_DEVICE void stage_term(bag_tile &tile, unsigned slot, int64_t id, float factor) {
    if (tbe_is_used(&tile.table, id)) {
        tile.terms.rows[slot] = tile.weights + tbe_row_byte(&tile.table, id);
        tile.terms.factors[slot] = factor;
        return;
    }
    tile.terms.rows[slot] = ignored_row();
    tile.terms.factors[slot] = ignored_factor;
    if (tbe_classify_id(&tile.table, id) == TBE_ID_BAD) {
        atomicAdd(&tile.bad_ids, 1U);
    }
}

/* The group stages the ids in [first, stop). A lane with fewer than its share loads the last one
 * again, which costs less than a test before each load. */
TBE_DEVICE void stage_ids(const tbe_lookup &lookup, bag_tile &tile, unsigned first_slot,
                          unsigned first, unsigned stop) {
    const unsigned lanes = tile.lanes();
    const unsigned own = first + tile.own_lane();
    if (own >= stop) {
        return;
    }
    unsigned positions[ids_per_thread];
    float factors[ids_per_thread];
    TBE_UNROLL
    for (unsigned i = 0; i < ids_per_thread; i++) {
        positions[i] = min(own + i * lanes, stop - 1);
        factors[i] = tbe_sample_weight(&lookup, positions[i]);
    }
    int64_t ids[ids_per_thread];
    load_indices(lookup.ids, positions, ids);
    TBE_UNROLL
    for (unsigned i = 0; i < ids_per_thread; i++) {
        if (own + i * lanes >= stop) {
            break;
        }
        stage_term(tile, first_slot + (positions[i] - first), ids[i], factors[i]);
    }
}

/* With rows that come in pieces, or bags to finish between the loads and their use, the registers
 * hold fewer loads. */
constexpr int fewer_loads = forward_loads < 4 ? forward_loads : 4;

/* Every thread of the block calls it. `take(rows, position)` gets each set of loads, with the
 * position of its first id. The tile's staged terms are free again when it returns. */
template <tbe_dtype Type, int AlignedLoads, class Take>
TBE_DEVICE void stream_rows(const tbe_lookup &lookup, bag_tile &tile, unsigned first, unsigned end,
                            Take take) {
    do {
        const unsigned round_ids = tile.lanes() * ids_per_thread;
        const unsigned stop = min(first + round_ids, end);
        unsigned slot = static_cast<unsigned>(tile.own_group()) * (round_ids + 1);
        const unsigned lane_byte = tile.own_lane() * lane_bytes(Type);
        const int bytes = stored_bytes(tile.own_columns(Type), Type);
        stage_ids(lookup, tile, slot, first, stop);
        __syncthreads();

        const auto take_round = [&](auto loads, load_shape shape) {
            constexpr unsigned count = decltype(loads)::value;
            for (; first < stop; first += count, slot += count) {
                loaded_rows<Type, count> rows(tile, slot, min(stop - first, count), lane_byte,
                                              shape);
                take(rows, first);
            }
        };
        if (bytes > 0 && tile.misfit % lane_bytes(Type) == 0) {
            take_round(std::integral_constant<int, AlignedLoads>(),
                       {lane_bytes(Type), lane_bytes(Type)});
        } else if (bytes > 0) {
            take_round(std::integral_constant<int, fewer_loads>(), {bytes, tile.misfit});
        }
        first = stop;
    } while (__syncthreads_or(first < end));
}

/* The sum of the ids in [first, end), which are one chunk at most. */
template <tbe_dtype Type>
TBE_DEVICE running_sum<Type> sum_rows(const tbe_lookup &lookup, bag_tile &tile, unsigned first,
                                      unsigned end) {
    running_sum<Type> sum;
    stream_rows<Type, forward_loads>(lookup, tile, first, end,
                                     [&](const auto &rows, unsigned) { rows.add_all(sum); });
    return sum;
}

} // namespace tbe_cuda

#endif
