#include "agreement.h"

#include <stdlib.h>
#include <string.h>

#include "../stopwatch.h"
#include "exact_inputs.h"

/* Bytes to fill results with. Each poison makes FP16 NaNs, which show what a pass left unwritten.
 * They differ, so that what neither side wrote does not pass for agreement. */
enum { OUR_POISON = 0xff, THEIR_POISON = 0x7f, ZERO = 0 };

/* Two values may differ by absolute + relative * the size of densetbe's. */
typedef struct tolerance {
    double absolute;
    double relative;
} tolerance;

static void compare_values(const half_bits *ours, const half_bits *theirs, int64_t count,
                           tolerance allowed, difference *found) {
    if (memcmp(ours, theirs, (size_t)count * sizeof *ours) == 0) {
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (ours[i] != theirs[i]) {
            const double size = fabs(half_value(ours[i]));
            const double gap = fabs(half_value(ours[i]) - half_value(theirs[i]));
            found->largest = isnan(gap) ? INFINITY : fmax(found->largest, gap / fmax(size, 1));
            found->unexplained += isnan(gap) || gap > allowed.absolute + allowed.relative * size;
        }
    }
}

static void fill(tbe_buffer buffer, int byte) {
    require_cuda(cudaMemsetAsync(buffer.data, byte, buffer.bytes, NULL));
}

static half_bits *download(const model *m, tbe_buffer buffer) {
    half_bits *values = allocate(buffer.bytes, 1);
    require(tbe_buffer_read(m->layout, buffer, 0, values, buffer.bytes, NULL));
    return values;
}

/* Both sides sum in FP32, though in different orders, and then round to FP16. Table values are at
 * most 1, so a side's k-th addition is off by at most 2^-24 of k sample weights. */
static tolerance tolerance_for_bag(const feed *f, int64_t length) {
    const double weight = f->drawn_weights ? LARGEST_SAMPLE_WEIGHT : 1;
    const double from_sums = 0x1p-24 * weight * (double)(length * (length + 1));
    return (tolerance){.absolute = from_sums, .relative = 0x1p-10};
}

static void compare_outputs(const stacks *s, difference *found) {
    const feed *f = s->feed;
    const model *m = f->model;
    half_bits *ours = download(m, f->output);
    for (int64_t t = 0; t < m->shape->tables; t++) {
        const int64_t width = in_turn(&m->shape->dims, t);
        const int64_t *starts = f->drawn_offsets + t * f->batch_size;
        int64_t column = 0;
        require(tbe_locate_feature(m->layout, t, &column));
        half_bits *theirs = download(m, bags_of_table(s, t));
        for (int64_t sample = 0; sample < f->batch_size; sample++) {
            compare_values(ours + sample * tbe_output_width(m->layout) + column,
                           theirs + sample * width, width,
                           tolerance_for_bag(f, starts[sample + 1] - starts[sample]), found);
        }
        free(theirs);
    }
    free(ours);
}

/* In pieces, through pinned memory, as a gradient can take many gigabytes. */
static void compare_gradients(const stacks *s, difference *found) {
    const size_t piece = (size_t)1 << 22;
    const model *m = s->feed->model;
    void *pinned = NULL;
    require_cuda(cudaHostAlloc(&pinned, 2 * piece, cudaHostAllocDefault));
    half_bits *ours = pinned;
    half_bits *theirs = ours + piece / sizeof *ours;
    for (int64_t t = 0; t < m->shape->tables; t++) {
        const tbe_buffer their_table = rows_of_table(s, t);
        int64_t first = 0;
        require(tbe_locate_table(m->layout, t, NULL, &first));
        for (size_t done = 0; done < their_table.bytes; done += piece) {
            const size_t left = their_table.bytes - done;
            const size_t bytes = left < piece ? left : piece;
            const size_t our_start = (size_t)first * sizeof *ours + done;
            require(tbe_buffer_read(m->layout, m->gradients.tables, our_start, ours, bytes, NULL));
            require(tbe_buffer_read(m->layout, their_table, done, theirs, bytes, NULL));
            compare_values(ours, theirs, (int64_t)(bytes / sizeof *ours), (tolerance){0}, found);
        }
    }
    require_cuda(cudaFreeHost(pinned));
}

void compare_pass(const stacks *s, operation pass, bag_form form, difference *found) {
    const feed *f = s->feed;
    fill(pass == FORWARD ? f->output : f->model->gradients.tables,
         pass == ACCUMULATE ? ZERO : OUR_POISON);
    for (int64_t i = 0; i < s->count; i++) {
        fill(pass == FORWARD ? s->all[i].bags : s->all[i].rows,
             pass == ACCUMULATE ? ZERO : THEIR_POISON);
    }
    run_pass(f, pass, NULL);
    check_feed(f);
    run_stacks(s, pass, form);
    if (pass == FORWARD) {
        compare_outputs(s, found);
    } else {
        compare_gradients(s, found);
    }
}
