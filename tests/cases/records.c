/* The fault record and the buffer copies, which let one program serve every device. */
#include <string.h>

#include "support/on_device.h"

static fixture *pair_of_bags(int64_t first, int64_t second, tbe_bad_id_policy policy) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    p.ids = (int_list){guarded_copy((int64_t[]){0, first, second}, 24), 3};
    p.offsets = (int_list){guarded_copy((int64_t[]){0, 2, 3}, 24), 3};
    p.mode = TBE_ACCUMULATE;
    p.on_bad_id = policy;
    return open_fixture(&p);
}

/* The CPU has no reason to put an error off. */
static void expect_recorded(const fixture *f, tbe_status status, tbe_status fault) {
    EXPECT_EQUAL(status, tbe_layout_device(f->layout) == TBE_DEVICE_CPU ? fault : TBE_OK);
}

static void record_keeps_the_first_fault_until_it_is_read(void) {
    fixture *good = pair_of_bags(1, 2, TBE_REFUSE_BAD_IDS);
    run_both(good);
    fixture *f = move_to_device(pair_of_bags(1, 9, TBE_REFUSE_BAD_IDS), good->layout);
    EXPECT_OK(read_faults(f));
    expect_recorded(f, run_backward(f), TBE_BAD_ID);
    replace_batch(f, pair_of_bags(-5, 8, TBE_REFUSE_BAD_IDS)); /* a lower position, and later */
    expect_recorded(f, run_forward(f), TBE_BAD_ID);
    expect_recorded(f, run_zeroing(f), TBE_BAD_ID);
    replace_batch(f, good);
    run_both(f);
    expect_same_results(fetch_results(f, good), good);

    EXPECT_ERROR(read_faults(f), TBE_BAD_ID,
                 "bad id 9 at position 2 (feature 0, sample 1): table 0 has rows [0, 4)");
    EXPECT(f->report.status == TBE_BAD_ID && f->report.position == 2);
    EXPECT_OK(read_faults(f));
    EXPECT_EQUAL(f->report.position, -1);
}

static void record_keeps_bad_offsets(void) {
    fixture *host = pair_of_bags(1, 2, TBE_SKIP_BAD_IDS);
    host->batch.offsets64 = LIST(0, 3, 2).at;
    fixture *f = move_to_device(host, host->layout);
    expect_recorded(f, run_forward(f), TBE_BAD_OFFSETS);
    EXPECT_ERROR(read_faults(f), TBE_BAD_OFFSETS, "bad offset 2 at position 2");
}

static void record_adds_up_skipped_ids(void) {
    const fixture *host = pair_of_bags(7, -1, TBE_SKIP_BAD_IDS);
    fixture *f = move_to_device(host, host->layout);
    run_both(f);
    EXPECT_EQUAL(f->report.skipped_ids, tbe_layout_device(f->layout) == TBE_DEVICE_CPU ? 2 : -1);
    f->context.on_bad_id = 7;
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "on_bad_id");
    f->context.on_bad_id = TBE_REFUSE_BAD_IDS;
    EXPECT_OK(read_faults(f));
    EXPECT_EQUAL(f->report.skipped_ids, 4);
    EXPECT_OK(read_faults(f));
    EXPECT_EQUAL(f->report.skipped_ids, 0);
}

static void bad_records_are_refused(void) {
    const fixture *host = pair_of_bags(1, 2, TBE_REFUSE_BAD_IDS);
    EXPECT_ERROR(read_faults(host), TBE_INVALID_ARGUMENT, "context.fault_record.data is NULL");
    EXPECT_ERROR(tbe_read_faults(NULL, &host->context), TBE_INVALID_ARGUMENT, "layout is NULL");
    fixture *f = move_to_device(host, host->layout);
    f->context.fault_record.bytes--;
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "fault_record has 127 bytes");
    f->context.fault_record = copy_to_device(f->layout, guarded_alloc(256), 256);
    EXPECT_ERROR(read_faults(f), TBE_INVALID_ARGUMENT, "was not zero at first");
    EXPECT_OK(read_faults(f));
    EXPECT_OK(tbe_buffer_write(f->layout, f->context.fault_record, 8, "\1", 1, NULL));
    EXPECT_ERROR(read_faults(f), TBE_INVALID_ARGUMENT, "was not zero at first");
    f->context.fault_record.data = (char *)f->context.fault_record.data + 4;
    EXPECT_ERROR(run_forward(f), TBE_INVALID_ARGUMENT, "fault_record is not aligned");
}

static void buffers_start_as_zeros_and_copy_any_range(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    const tbe_layout *layout = open_layout(&p);
    const tbe_buffer buffer = open_buffer(layout, 8);
    char text[8] = "-------";
    EXPECT_OK(tbe_buffer_write(layout, buffer, 3, "abc", 3, NULL));
    EXPECT_OK(tbe_buffer_read(layout, buffer, 2, text, 6, NULL));
    EXPECT(memcmp(text, "\0abc\0\0-", 7) == 0);
    EXPECT_OK(tbe_buffer_read(layout, buffer, 8, NULL, 0, NULL));
    EXPECT_ERROR(tbe_buffer_read(layout, buffer, 3, text, 6, NULL), TBE_INVALID_ARGUMENT,
                 "buffer has 8 bytes, and needs 9");
    EXPECT_ERROR(tbe_buffer_write(layout, buffer, SIZE_MAX, text, 2, NULL), TBE_TOO_LARGE,
                 "buffer");
    EXPECT_ERROR(tbe_buffer_write(layout, buffer, 0, NULL, 1, NULL), TBE_INVALID_ARGUMENT,
                 "source is NULL");
    EXPECT_ERROR(tbe_buffer_write(layout, tbe_buffer_read_only(buffer.data, 8), 0, text, 1, NULL),
                 TBE_INVALID_ARGUMENT, "read-only");
}

const test_case records_cases[] = {
    CASE(record_keeps_the_first_fault_until_it_is_read),
    CASE(record_keeps_bad_offsets),
    CASE(record_adds_up_skipped_ids),
    CASE(bad_records_are_refused),
    CASE(buffers_start_as_zeros_and_copy_any_range),
    {0},
};
