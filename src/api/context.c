#include "api/context.h"

#include "api/arguments.h"
#include "api/buffers.h"

static void run_on_pool(void *pool, int64_t count, tbe_task_fn task, void *arg) {
    tbe_pool_run(pool, count, task, arg);
}

static tbe_status read_threads(const tbe_context *context, tbe_threads *threads) {
    if (context->parallel_for) {
        if (context->pool) {
            return TBE_INVALID("context has both a pool and a parallel_for; set one");
        }
        *threads =
            (tbe_threads){context->parallel_for, context->parallel_for_user, context->num_threads};
        return tbe_check_count(context->num_threads, 1, TBE_MAX_THREADS, "context.num_threads");
    }
    if (context->num_threads != 0 || context->parallel_for_user) {
        return TBE_INVALID("context.num_threads and parallel_for_user go with a parallel_for; "
                           "for the library's threads, set context.pool alone");
    }
    *threads = (tbe_threads){run_on_pool, context->pool, tbe_pool_num_threads(context->pool)};
    return TBE_OK;
}

static tbe_status read_fault_record(tbe_buffer buffer, tbe_call *call) {
    if (buffer.data || buffer.bytes != 0) {
        TBE_TRY(tbe_check_typed_buffer(call, buffer, TBE_FAULT_RECORD_BYTES, sizeof(int64_t),
                                       TBE_WRITE, "context.fault_record"));
        call->record = buffer.data;
    }
    return TBE_OK;
}

tbe_status tbe_read_context(const tbe_layout *layout, const tbe_context *source, tbe_call *call) {
    *call = (tbe_call){.layout = layout};
    tbe_context context = {0};
    if (source) {
        TBE_TRY(TBE_READ_STRUCT(&context, source, fault_record, "context"));
    }
    /* First, so that the report can take any of the errors below. */
    if (context.report) {
        TBE_TRY(tbe_check_struct_size(context.report, TBE_SIZE_THROUGH(tbe_report, valid_max),
                                      "context.report"));
        call->report = context.report;
    }
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    if (context.on_bad_id != TBE_REFUSE_BAD_IDS && context.on_bad_id != TBE_SKIP_BAD_IDS) {
        return TBE_INVALID("context.on_bad_id is %" PRId32
                           "; use TBE_REFUSE_BAD_IDS or TBE_SKIP_BAD_IDS",
                           context.on_bad_id);
    }
    call->workspace = context.workspace;
    call->stream = context.stream;
    TBE_TRY(read_fault_record(context.fault_record, call));
    call->skip_bad_ids = context.on_bad_id == TBE_SKIP_BAD_IDS;
    return read_threads(&context, &call->threads);
}
