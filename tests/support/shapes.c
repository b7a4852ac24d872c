#include "support/shapes.h"

void verify_shape(shape s, problem p, tbe_pooling pooling) {
    test_note("%" PRId64 " rows, width %" PRId64 ", batch %" PRId64 ", length %" PRId64
              ", dtypes %d to %d",
              s.rows, s.width, s.batch, s.length, p.dtype, p.output_dtype);
    p.seed = (uint64_t)(s.rows + s.width + s.batch + s.length);
    add_table(&p, s.rows, s.width, pooling);
    fill_batch(&p, s.batch, s.length);
    fill_sample_weights(&p);
    verify(&p);
    release_fixtures();
}

void verify_around(const shape *shapes, int64_t count, shape step) {
    for (int64_t i = 0; i < count; i++) {
        for (int64_t d = -1; d <= 1; d++) {
            const shape s = {shapes[i].rows + d * step.rows, shapes[i].width + d * step.width,
                             shapes[i].batch + d * step.batch, shapes[i].length + d * step.length};
            verify_shape(s, (problem){.dtype = TBE_FP16, .mode = (tbe_gradient_mode)(i % 2)},
                         d ? TBE_POOL_MEAN : TBE_POOL_SUM);
        }
    }
}
