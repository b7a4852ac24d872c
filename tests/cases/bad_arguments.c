/* Wrong arguments, sizes past a limit, and structs of other versions. */
#include <string.h>

#include "support/failing_system.h"
#include "support/fixture.h"

/* Makes one change to a valid spec, and expects it to be refused. */
#define EXPECT_SPEC_ERROR(change, status, text)                                                    \
    do {                                                                                           \
        problem p = two_tables();                                                                  \
        tbe_layout_spec spec = spec_of(&p, TBE_DEVICE_CPU);                                        \
        change;                                                                                    \
        tbe_layout *layout = NULL;                                                                 \
        fail_request(FAIL_NONE);                                                                   \
        EXPECT_ERROR(tbe_layout_create(&spec, &layout), status, text);                             \
        EXPECT(layout == NULL);                                                                    \
    } while (0)

enum { INVALID = TBE_INVALID_ARGUMENT };

static problem two_tables(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    add_table(&p, 5, 3, TBE_POOL_SUM);
    return p;
}

static fixture *valid_call(void) {
    problem p = two_tables();
    fill_batch(&p, 2, 3);
    return verify(&p);
}

static void place_at(tbe_table *table, int64_t byte) {
    table->flags = TBE_HAS_BYTE_OFFSET;
    table->byte_offset = byte;
}

static void bad_tables_are_refused(void) {
    EXPECT_SPEC_ERROR(spec.struct_size = 0, INVALID, "spec.struct_size is 0");
    EXPECT_SPEC_ERROR(spec.dtype = 5, INVALID, "dtype 5");
    EXPECT_SPEC_ERROR(spec.device = 3, INVALID, "spec.device is 3");
    EXPECT_SPEC_ERROR(spec.device_index = 1, INVALID, "spec.device is TBE_DEVICE_CPU");
    EXPECT_SPEC_ERROR((spec.device = TBE_DEVICE_AUTO, spec.device_index = -1), INVALID,
                      "spec.device_index is -1");
    EXPECT_SPEC_ERROR(spec.tables = NULL, INVALID, "spec.tables is NULL");
    EXPECT_SPEC_ERROR(spec.num_tables = 0, INVALID, "spec.num_tables is 0");
    EXPECT_SPEC_ERROR(p.tables[1].struct_size = 0, INVALID, "tables[1]: table.struct_size");
    EXPECT_SPEC_ERROR(p.tables[1].struct_size += 8, INVALID, "differs from the first");
    EXPECT_SPEC_ERROR(p.tables[1].rows = -1, INVALID, "tables[1]: rows is -1");
    EXPECT_SPEC_ERROR(p.tables[0].width = 0, INVALID, "tables[0]: width is 0");
    EXPECT_SPEC_ERROR(p.tables[0].flags = 8, TBE_UNSUPPORTED, "unknown bit");
    EXPECT_SPEC_ERROR(p.tables[0].padding_id = 2, INVALID, "TBE_HAS_PADDING_ID");
    EXPECT_SPEC_ERROR(p.tables[0].byte_offset = 2, INVALID, "TBE_HAS_BYTE_OFFSET");
    EXPECT_SPEC_ERROR(place_at(&p.tables[0], -1), INVALID, "byte_offset is -1");
    EXPECT_SPEC_ERROR(place_at(&p.tables[1], 31), INVALID,
                      "table 0 and table 1 overlap at byte 31");
}

static void bad_formats_are_refused(void) {
    EXPECT_SPEC_ERROR(p.tables[1].dtype = TBE_INT8, INVALID,
                      "tables[1]: dtype is set, and flags lacks TBE_HAS_DTYPE");
    EXPECT_SPEC_ERROR(set_dtype(&p, 1, NUM_FORMATS), INVALID, "tables[1]: the table has dtype 5");
    EXPECT_SPEC_ERROR(set_dtype(&p, 0, -1), INVALID, "tables[0]: the table has dtype -1");
    EXPECT_SPEC_ERROR(p.tables[1].reserved = 1, TBE_UNSUPPORTED, "reserved");
    /* A row's scale and bias are part of its table. */
    EXPECT_SPEC_ERROR((spec.dtype = TBE_INT8, place_at(&p.tables[1], 47)), INVALID,
                      "overlap at byte 47");
    EXPECT_SPEC_ERROR((spec.dtype = TBE_INT4, place_at(&p.tables[1], 23)), INVALID,
                      "overlap at byte 23");
    EXPECT_SPEC_ERROR((spec.dtype = TBE_INT8, p.tables[1].rows = INT64_C(1) << 60), TBE_TOO_LARGE,
                      "tables[1]");
}

static void only_tables_may_be_quantised(void) {
    FOR_EACH_QUANTISED(dtype) {
        problem p = two_tables();
        p.dtype = dtype;
        fill_batch(&p, 2, 3);
        const fixture *valid = verify(&p);
        EXPECT_CALL_ERROR(valid, run_forward, f.output.dtype = dtype, INVALID,
                          "output cannot be INT");
        EXPECT_CALL_ERROR(valid, run_backward, f.upstream.dtype = dtype, INVALID,
                          "upstream cannot be INT");
        EXPECT_CALL_ERROR(valid, run_backward, f.gradients.dtype = dtype, INVALID,
                          "gradient cannot be INT");
        EXPECT_CALL_ERROR(valid, run_zeroing, f.gradients.dtype = dtype, INVALID,
                          "gradient cannot be INT");
        EXPECT_CALL_ERROR(valid, run_forward, f.weights.bytes--, INVALID,
                          dtype == TBE_INT8 ? "and needs 103" : "and needs 54");
        size_t bytes = 0;
        EXPECT_ERROR(tbe_gradient_bytes(valid->layout, dtype, &bytes), INVALID, "cannot be INT");
    }
}

static void bad_features_are_refused(void) {
    EXPECT_SPEC_ERROR(spec.features = NULL, INVALID, "spec.features is NULL");
    EXPECT_SPEC_ERROR(spec.num_features = 0, INVALID, "spec.num_features is 0");
    EXPECT_SPEC_ERROR(p.features[1].table = 2, INVALID, "features[1]: table is 2, outside [0, 2)");
    EXPECT_SPEC_ERROR(p.features[0].pooling = 4, INVALID, "features[0]: pooling is 4");
    EXPECT_SPEC_ERROR(p.features[1].pooling = TBE_POOL_NONE, INVALID, "cannot be mixed");
    EXPECT_SPEC_ERROR(p.features[0].pooling = p.features[1].pooling = TBE_POOL_NONE, INVALID,
                      "needs one width");
}

static void sizes_past_a_limit_are_refused_before_allocating(void) {
    EXPECT_SPEC_ERROR(spec.num_tables = TBE_MAX_TABLES + 1, TBE_TOO_LARGE, "limit of 1048576");
    EXPECT_SPEC_ERROR(spec.num_features = TBE_MAX_FEATURES + 1, TBE_TOO_LARGE, "num_features");
    EXPECT_SPEC_ERROR(p.tables[0].width = INT64_C(1) << 31, TBE_TOO_LARGE, "width");
    EXPECT_SPEC_ERROR(p.tables[1].rows = INT64_MAX, TBE_TOO_LARGE, "tables[1]");
    EXPECT_SPEC_ERROR(place_at(&p.tables[1], INT64_MAX / 2), TBE_TOO_LARGE, "tables[1]");
    EXPECT_SPEC_ERROR(p.tables[1].rows = INT64_C(1) << 61, TBE_TOO_LARGE, "tables[1]");
    EXPECT_EQUAL(requests_seen(), 0);

    const fixture *valid = valid_call();
    size_t bytes = 0;
    tbe_buffer buffer;
    EXPECT_ERROR(tbe_workspace_bytes(valid->layout, INT64_C(1) << 31, 1, &bytes), TBE_TOO_LARGE,
                 "num_ids");
    EXPECT_ERROR(tbe_buffer_alloc(valid->layout, SIZE_MAX, &buffer), TBE_TOO_LARGE, "limit");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_ids = INT64_C(1) << 31, TBE_TOO_LARGE,
                      "num_ids");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_offsets = INT64_MAX, TBE_TOO_LARGE,
                      "num_offsets");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.row_stride = INT64_MAX, TBE_TOO_LARGE, "output");
}

static void bad_forward_arguments_are_refused(void) {
    const fixture *valid = valid_call();
    const int32_t narrow[1] = {0};
    EXPECT_CALL_ERROR(valid, run_forward, f.layout = NULL, INVALID, "layout is NULL");
    EXPECT_CALL_ERROR(valid, run_forward, f.weights.bytes--, INVALID,
                      "weights has 61 bytes, and needs 62");
    EXPECT_CALL_ERROR(valid, run_forward, f.weights.data = NULL, INVALID, "weights has no data");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.bytes--, INVALID,
                      "output has 55 bytes, and needs 56");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.dtype = -1, INVALID, "output has dtype -1");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.row_stride = 6, INVALID, "row_stride is 6");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.row_stride = -7, INVALID, "row_stride is -7");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.ids32 = narrow, INVALID, "both set");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.ids64 = NULL, INVALID, "ids32 are both NULL");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.offsets64 = NULL, INVALID, "offsets32 are both");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.ids64 = (void *)((char *)f.weights.data + 1),
                      INVALID, "not aligned");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_ids = -1, INVALID, "num_ids is -1");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_offsets = 0, INVALID, "num_offsets is 0");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_offsets = 4, INVALID, "the 2 features");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.reserved = 1, TBE_UNSUPPORTED, "reserved");
    EXPECT_CALL_ERROR(valid, run_forward, f.context.on_bad_id = 2, INVALID, "on_bad_id is 2");
    EXPECT_CALL_ERROR(valid, run_forward, f.context.num_threads = 4, INVALID, "context.pool");
    EXPECT_CALL_ERROR(valid, run_forward, f.context.report = &(tbe_report){0}, INVALID,
                      "context.report.struct_size");
    EXPECT_ERROR(tbe_forward(valid->layout, valid->weights, NULL, &valid->output, NULL), INVALID,
                 "batch is NULL");
}

static void bad_backward_arguments_are_refused(void) {
    const fixture *valid = valid_call();
    EXPECT_CALL_ERROR(valid, run_backward, f.upstream.bytes--, INVALID, "upstream has 55 bytes");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.tables.bytes--, INVALID, "gradients.tables");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.tables.data = NULL, INVALID, "no data");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.dtype = TBE_BF16, INVALID, "tables' type");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.mode = 2, INVALID, "mode is 2");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.reserved = 1, TBE_UNSUPPORTED, "reserved");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.num_sample_weights--, INVALID,
                      "num_sample_weights is 11, and must be at least 12");
    EXPECT_CALL_ERROR(valid, run_backward, f.weights.bytes = 0, INVALID, "weights has 0 bytes");
    EXPECT_CALL_ERROR(valid, run_backward, f.context.workspace.bytes--, INVALID, "workspace");
}

#define STARTS(...) ((const int64_t[]){__VA_ARGS__})

static void bad_blocks_are_refused(void) {
    problem p = two_tables();
    fill_batch(&p, 2, 3);
    p.block_bag_starts = LIST(0, 2, 4);
    p.block_output_starts = LIST(6, 0);
    const fixture *valid = verify(&p);
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_blocks = 0, INVALID, "num_blocks is 0");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.num_blocks = 1, INVALID, "multiple of the 2");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_output_starts = NULL, INVALID, "is NULL");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_bag_starts = STARTS(1, 2, 4), INVALID,
                      "block_bag_starts[0] is 1");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_bag_starts = STARTS(0, -1, 4), INVALID,
                      "block_bag_starts[1] is -1");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_bag_starts = STARTS(0, 2, 3), INVALID,
                      "block_bag_starts[2] is 3");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_output_starts = STARTS(5, 0), INVALID,
                      "blocks 1 and 0 overlap at element 5");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_output_starts = STARTS(6, -1), INVALID,
                      "block_output_starts[1] is -1");
    EXPECT_CALL_ERROR(valid, run_forward, f.batch.block_output_starts = STARTS(INT64_MAX, 0),
                      TBE_TOO_LARGE, "block_output_starts[0]");
    EXPECT_CALL_ERROR(valid, run_backward, f.batch.block_output_starts = STARTS(7, 0), INVALID,
                      "upstream has 56 bytes, and needs 60");
    EXPECT_CALL_ERROR(valid, run_forward, f.output.row_stride = 14, INVALID, "flat");
    const problem unpooled = small_problem(TBE_FP16, TBE_POOL_NONE);
    EXPECT_CALL_ERROR(valid, run_forward, f.layout = open_layout(&unpooled), INVALID,
                      "sum, mean or max");
}

static void only_unordered_blocks_have_a_low_limit(void) {
    enum { ASCENDING, BY_RANK, DESCENDING };
    for (int64_t variant = 0; variant < 6; variant++) {
        const int64_t order = variant / 2;
        const int64_t ranks = TBE_MAX_UNORDERED_BLOCKS / 2 + variant % 2;
        problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
        add_feature(&p, 0, TBE_POOL_SUM);
        fill_batch(&p, ranks, 1);
        int64_t *starts = guarded_alloc(2 * ranks * 8);
        for (int64_t k = 0; k < 2 * ranks; k++) {
            const int64_t places[] = {k, k % ranks * 2 + k / ranks, 2 * ranks - 1 - k};
            starts[k] = places[order] * 4;
        }
        p.block_bag_starts = p.offsets;
        p.block_output_starts = (int_list){starts, 2 * ranks};
        fixture *f = open_forward_fixture(&p);
        if (order == DESCENDING && 2 * ranks > TBE_MAX_UNORDERED_BLOCKS) {
            EXPECT_ERROR(run_forward(f), TBE_TOO_LARGE, "limited to 4096 blocks");
        } else {
            EXPECT_OK(run_forward(f));
        }
    }
}

static void report_holds_the_status_of_a_refused_call(void) {
    fixture *f = valid_call();
    f->report.position = 7;
    f->context.num_threads = 4;
    EXPECT_ERROR(run_forward(f), INVALID, "num_threads");
    EXPECT(f->report.status == INVALID && f->report.position == -1);
    f->context.num_threads = 0;
    f->batch.num_ids = INT64_MAX;
    EXPECT_ERROR(run_backward(f), TBE_TOO_LARGE, "num_ids");
    EXPECT_EQUAL(f->report.status, TBE_TOO_LARGE);
}

static tbe_status run_initialise(fixture *f) {
    return tbe_init_uniform(f->layout, f->weights, 0, 1, 0, 1, NULL);
}

static tbe_status run_import(fixture *f) {
    return tbe_import_rows(f->layout, f->weights, 0, LIST(0).at, 1, &f->upstream, NULL);
}

static tbe_buffer view_of(tbe_buffer buffer) {
    return tbe_buffer_read_only(buffer.data, buffer.bytes);
}

static void short_or_read_only_buffers_are_not_written(void) {
    const fixture *valid = valid_call();
    EXPECT_CALL_ERROR(valid, run_initialise, f.weights.bytes--, INVALID, "weights has 61 bytes");
    EXPECT_CALL_ERROR(valid, run_import, f.weights.bytes--, INVALID, "weights has 61 bytes");
    EXPECT_CALL_ERROR(valid, run_backward, f.gradients.tables = view_of(f.gradients.tables),
                      INVALID, "gradients.tables is read-only");
    EXPECT_CALL_ERROR(valid, run_backward, f.context.workspace = view_of(f.context.workspace),
                      INVALID, "workspace is read-only");
    fixture *view = clone_fixture(valid);
    view->weights = view_of(valid->weights);
    EXPECT_ERROR(run_initialise(view), INVALID, "weights is read-only");
    EXPECT_ERROR(run_import(view), INVALID, "weights is read-only");
    EXPECT_OK(tbe_export_rows(view->layout, view->weights, 0, LIST(0).at, 1, &view->output, NULL));
    run_both(view);
    tbe_buffer_free(&view->weights);
    expect_same_results(view, valid);
}

static void newer_structs_work_unless_they_set_a_new_field(void) {
    struct {
        tbe_table known;
        int64_t added;
    } tables[2] = {{{sizeof tables[0], .rows = 4, .width = 4}, 0},
                   {{sizeof tables[0], .rows = 5, .width = 3}, 0}};
    const tbe_layout_spec spec = {sizeof spec, TBE_FP16, .tables = &tables[0].known,
                                  .num_tables = 2, .device = device_under_test()};
    const fixture *valid = valid_call();
    fixture *f = clone_fixture(valid);
    struct {
        tbe_report known;
        int64_t added;
    } report = {{.struct_size = sizeof report}, 42};
    f->context.report = &report.known;
    EXPECT_OK(tbe_layout_create(&spec, &f->layout));
    run_both(f);
    expect_same_results(f, valid);
    EXPECT(report.known.struct_size == sizeof report && report.added == 42);
    tbe_layout_destroy(f->layout);

    tables[1].added = 1;
    EXPECT_ERROR(tbe_layout_create(&spec, &f->layout), TBE_UNSUPPORTED,
                 "tables[1]: table sets a field at byte 48");
}

/* The array ends at a guard page, where a later version's fields would begin. */
static void tables_of_the_first_release_still_work(void) {
    const int64_t size = offsetof(tbe_table, dtype);
    const fixture *valid = valid_call();
    char *tables = guarded_alloc(2 * size);
    for (int64_t t = 0; t < 2; t++) {
        tbe_table table = valid->problem.tables[t];
        table.struct_size = (uint32_t)size;
        memcpy(tables + t * size, &table, (size_t)size);
    }
    tbe_layout_spec spec = spec_of(&valid->problem, device_under_test());
    spec.tables = (const tbe_table *)tables;
    fixture *f = clone_fixture(valid);
    use_layout(f, open_layout_of(spec));
    run_both(f);
    expect_same_results(f, valid);
    EXPECT_ERROR(tbe_describe_table(f->layout, 0, (tbe_table *)(tables + size)), INVALID,
                 "table.struct_size is 40");
}

const test_case bad_arguments_cases[] = {
    CASE(bad_tables_are_refused),
    CASE(bad_formats_are_refused),
    CASE(only_tables_may_be_quantised),
    CASE(bad_features_are_refused),
    CASE(sizes_past_a_limit_are_refused_before_allocating),

    CASE(bad_forward_arguments_are_refused),
    CASE(bad_backward_arguments_are_refused),
    CASE(bad_blocks_are_refused),
    CASE(only_unordered_blocks_have_a_low_limit),
    CASE(report_holds_the_status_of_a_refused_call),
    CASE(short_or_read_only_buffers_are_not_written),
    CASE(newer_structs_work_unless_they_set_a_new_field),
    CASE(tables_of_the_first_release_still_work),
    {0},
};
