/* Messages call a table by its name, where its layout has one. */
#include <math.h>

#include "support/on_device.h"
#include "support/training.h"

/* Table 1 has 5 rows, and the batch's second id is past them. */
static problem with_bad_id(void) {
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    add_table(&p, 5, 1, TBE_POOL_SUM);
    p.ids = (int_list){guarded_copy((int64_t[]){0, 5}, 16), 2};
    p.offsets = (int_list){guarded_copy((int64_t[]){0, 1, 2}, 24), 3};
    return p;
}

static tbe_layout *open_named_layout(const problem *p, const char *second_name) {
    tbe_layout_spec spec = spec_of(p, device_under_test());
    spec.table_names = (const char *[]){"user", second_name};
    return open_layout_of(spec);
}

static fixture *open_named(const char *second_name) {
    const problem p = with_bad_id();
    fixture *f = open_fixture(&p);
    use_layout(f, open_named_layout(&p, second_name));
    return f;
}

static void a_bad_id_names_its_table_from_a_copy(void) {
    char name[] = "item";
    fixture *f = open_named(name);
    name[0] = 'X';
    EXPECT_ERROR(run_forward(f), TBE_BAD_ID, "table \"item\" has rows [0, 5)");
    EXPECT_ERROR(run_backward(f), TBE_BAD_ID, "table \"item\" has rows [0, 5)");
    EXPECT_EQUAL(f->report.table, 1);
}

static void a_name_is_escaped_and_a_number_stays_plain(void) {
    EXPECT_ERROR(run_forward(open_named("a\nb")), TBE_BAD_ID, "table \"a\\u000ab\" has");
    EXPECT_ERROR(run_forward(open_named("1")), TBE_BAD_ID, "table 1 has");
    EXPECT_ERROR(run_forward(open_named("0")), TBE_BAD_ID, "table \"0\" has");
}

static void an_import_names_its_table(void) {
    const fixture *f = open_named("item");
    const tbe_buffer weights = {guarded_alloc((int64_t)f->weights.bytes), f->weights.bytes, NULL};
    const tbe_const_matrix huge = {sizeof huge, TBE_FP32, .data = guarded_copy(&(float){1e6F}, 4),
                                   .bytes = 4};
    EXPECT_ERROR(tbe_import_rows(f->layout, weights, 1, &(int64_t){7}, 1, &huge, NULL), TBE_BAD_ID,
                 "table \"item\" has rows [0, 5)");
    EXPECT_ERROR(tbe_import_rows(f->layout, weights, 1, &(int64_t){2}, 1, &huge, NULL),
                 TBE_VALUE_OVERFLOW, "table \"item\", row 2, column 0");
}

static void a_step_names_its_table(void) {
    const problem p = with_bad_id();
    training *t = copy_training(begin_training(&p, TBE_SGD), open_named_layout(&p, "item"));
    draw_gradient(t, 1, 1);
    set_element(t->gradients.tables.data, t->gradients.dtype, table_start_element(&p, 1) + 3, NAN);
    EXPECT_ERROR(run_step(t), TBE_NOT_FINITE, "table \"item\", row 3");
}

static void a_record_gives_no_name_to_the_fault_of_another_layout(void) {
    const fixture *host = open_named("item");
    fixture *f = move_to_device(host, host->layout);
    (void)run_forward(f);
    EXPECT_ERROR(read_faults(f), TBE_BAD_ID, "table \"item\" has rows [0, 5)");
    (void)run_forward(f);
    problem other = with_bad_id();
    other.tables[1].rows++;
    f->layout = open_named_layout(&other, "shop");
    EXPECT_ERROR(read_faults(f), TBE_BAD_ID, "table 1 has rows [0, 5)");
}

static void a_missing_name_is_refused(void) {
    const problem p = with_bad_id();
    tbe_layout_spec spec = spec_of(&p, device_under_test());
    spec.table_names = (const char *[]){"user", NULL};
    tbe_layout *layout = NULL;
    EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_INVALID_ARGUMENT,
                 "spec.table_names[1] is NULL");
}

const test_case table_names_cases[] = {
    CASE(a_bad_id_names_its_table_from_a_copy),
    CASE(a_name_is_escaped_and_a_number_stays_plain),
    CASE(an_import_names_its_table),
    CASE(a_step_names_its_table),
    CASE(a_record_gives_no_name_to_the_fault_of_another_layout),
    CASE(a_missing_name_is_refused),
    {0},
};
