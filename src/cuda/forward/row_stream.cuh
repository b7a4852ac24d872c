/* One lane's loads in a pooled forward. They go through a whole run of bags and ignore where each
 * ends, so short bags keep as many in flight as long ones. */
#ifndef TBE_CUDA_FORWARD_ROW_STREAM_CUH
#define TBE_CUDA_FORWARD_ROW_STREAM_CUH

#include "cuda/device/vectors.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {

class row_stream {
  public:
    TBE_DEVICE row_stream(const tbe_lookup &lookup, const tbe_table_desc &table,
                          const char *all_tables, int64_t lane, int bytes)
        : lookup_(lookup), table_(table),
          first_row_(table.rows > 0 ? all_tables + table.byte_offset + lane * vector_bytes
                                    : all_tables),
          shape_{bytes, low_bits(first_row_) | static_cast<unsigned>(table.row_bytes | bytes)} {
        TBE_UNROLL
        for (float &weight : weights_) {
            weight = 1.0F;
        }
    }

    TBE_DEVICE void load_ids(unsigned first, unsigned end) {
        const unsigned wanted = first < end ? first_bits(end - first, forward_loads) : 0;
        if (lookup_.ids.is_64bit) {
            load_each(static_cast<const int64_t *>(lookup_.ids.data), first, wanted, ids_);
        } else {
            load_each(static_cast<const int32_t *>(lookup_.ids.data), first, wanted, ids_);
        }
    }

    /* The next ids follow the rows at once, and so arrive while those are summed. */
    TBE_DEVICE void load_rows(unsigned first, unsigned end) {
        const unsigned present = first_bits(end - first, forward_loads);
        used_ = 0;
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            used_ |= tbe_is_used(&table_, ids_[i]) ? 1U << i : 0;
        }
        used_ &= present;
        load_vectors([&](int i) { return first_row_ + ids_[i] * table_.row_bytes; }, used_, shape_,
                     rows_);
        if (lookup_.sample_weights) {
            load_each(lookup_.sample_weights, first, used_, weights_);
        }
        if (used_ != present) {
            TBE_UNROLL
            for (int i = 0; i < forward_loads; i++) {
                bad_ids_ += has_bit(present, i) && tbe_classify_id(&table_, ids_[i]) == TBE_ID_BAD;
            }
        }
        load_ids(first + forward_loads, end);
    }

    /* Adds those of the first `count` rows that no earlier call took, and returns how many. */
    template <tbe_dtype Type> TBE_DEVICE int take(unsigned count, floats<lane_columns(Type)> &sum) {
        const unsigned taken = used_ & first_bits(count, forward_loads);
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            if (has_bit(taken, i)) {
                add_term<Type>(sum, weights_[i], rows_[i]);
            }
        }
        used_ &= ~taken;
        return __popc(taken);
    }

    TBE_DEVICE unsigned bad_ids() const { return bad_ids_; }

  private:
    template <class From, class To>
    static TBE_DEVICE void load_each(const From *array, unsigned first, unsigned wanted,
                                     To (&values)[forward_loads]) {
        TBE_UNROLL
        for (int i = 0; i < forward_loads; i++) {
            if (has_bit(wanted, i)) {
                values[i] = array[int64_t{first} + i];
            }
        }
    }

    const tbe_lookup &lookup_;
    const tbe_table_desc table_;
    const char *first_row_; /* at this lane's bytes */
    load_shape shape_;
    int64_t ids_[forward_loads] = {};
    uint4 rows_[forward_loads] = {};
    float weights_[forward_loads];
    unsigned used_ = 0; /* a bit per row that is loaded and not yet taken */
    unsigned bad_ids_ = 0;
};

} // namespace tbe_cuda

#endif
