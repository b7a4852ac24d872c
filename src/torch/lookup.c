#include "torch/lookup.h"

#include "torch/batch.h"
#include "torch/errors.h"

typedef struct tasks {
    tbe_task_fn run;
    void *arg;
} tasks;

static void run_tasks(int64_t first, int64_t end, void *arg) {
    const tasks *all = arg;
    while (first < end) {
        all->run(all->arg, first++);
    }
}

static void on_intra_op_threads(void *user, int64_t count, tbe_task_fn task, void *arg) {
    (void)user;
    (void)libtorch.parallel_for(0, count, 1, run_tasks, &(tasks){task, arg}); /* no task throws */
}

/* A GPU gets no fault record, so the call waits for the stream and reports its own batch's fault.
 * With a record, one request's bad id would fail another's, and go unnoticed in its own. */
static bool choose_threads_or_stream(device where, tbe_context *context) {
    if (is_on_gpu(where)) {
        return find_current_stream(where.index, &context->stream);
    }
    uint32_t threads = 1;
    (void)libtorch.get_num_threads(&threads);
    context->parallel_for = on_intra_op_threads;
    context->num_threads = threads < TBE_MAX_THREADS ? threads : TBE_MAX_THREADS;
    return true;
}

static bool read_weights(array *weights, const spec *s) {
    if (weights->count != s->num_weights) {
        return FAIL("weights has %" PRId64 " elements, and the tables have %" PRId64,
                    weights->count, s->num_weights);
    }
    return find_data(weights);
}

static bool forward(const arguments *a, const tbe_layout *layout, const shaped_batch *b,
                    torch_tensor **result) {
    tbe_matrix output = {.struct_size = sizeof output, .dtype = float_type_of(a->output_dtype)};
    if (output.dtype < 0) {
        return FAIL("output_dtype must be float32, float16 or bfloat16");
    }
    const device where = a->weights.where;
    tbe_context context = {.struct_size = sizeof context,
                           .on_bad_id = a->skips_bad_ids ? TBE_SKIP_BAD_IDS : TBE_REFUSE_BAD_IDS};
    size_t element_bytes = 0;
    if (!SUCCEEDS(tbe_row_bytes(output.dtype, 1, &element_bytes)) ||
        !choose_threads_or_stream(where, &context) ||
        !new_tensor(b->ndim, b->shape, a->output_dtype, where, result, &output.data)) {
        return false;
    }
    output.bytes = (size_t)(b->shape[0] * b->shape[1]) * element_bytes;
    const tbe_buffer weights = tbe_buffer_read_only(a->weights.data, tbe_weights_bytes(layout));
    return SUCCEEDS(tbe_forward(layout, weights, &b->batch, &output, &context));
}

/* The caller owns `*result`, also after a failure. */
static bool look_up(arguments *a, torch_tensor **result) {
    if (!read_tensors(a)) {
        return false;
    }
    const char *text = "";
    (void)libtorch.string_c_str(a->spec, &text);
    const known_layout *known = hold_layout(text, &a->weights);
    shaped_batch batch = {0};
    const bool is_done = known && read_weights(&a->weights, &known->shapes) &&
                         describe_batch(a, known, &batch) &&
                         forward(a, known->layout, &batch, result);
    free_batch(&batch);
    release_layout(known);
    return is_done;
}

void run_lookup(torch_value *stack, uint64_t num_arguments, uint64_t num_results) {
    (void)num_results;
    arguments a = take_arguments(stack, num_arguments);
    torch_tensor *result = NULL;
    const bool is_done = look_up(&a, &result);
    release_arguments(&a);
    if (is_done) {
        stack[0] = (uintptr_t)result;
        return;
    }
    delete_tensor(result);
    /* The exception passes through this frame and runs no clean-up, so it comes last. */
    libtorch.check(false, "densetbe::lookup", __FILE__, __LINE__, publish_message());
}
