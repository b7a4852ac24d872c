/* Runs the cases under Check, each in a process of its own. */
#include <check.h>

#include "runners/runner.h"

static test_case selected[256];

void test_abort(const char *message) {
    ck_abort_msg("%s", message);
    abort();
}

START_TEST(run_selected) { run_case(&selected[_i]); }
END_TEST

int main(int argc, char **argv) {
    if (backend_is_missing()) {
        return EXIT_SKIPPED;
    }
    Suite *all = suite_create(argc > 1 ? argv[1] : "densetbe");
    int count = 0;
    for (const test_suite *suite = test_suites; suite->name; suite++) {
        for (const test_case *test = suite->cases; test->name; test++) {
            if (is_selected(suite, test, argc, argv)) {
                EXPECT(count < COUNT(selected));
                TCase *check_case = tcase_create(test->name);
                tcase_set_timeout(check_case, TIMEOUT_SECONDS);
                tcase_add_loop_test(check_case, run_selected, count, count + 1);
                suite_add_tcase(all, check_case);
                selected[count++] = *test;
            }
        }
    }
    SRunner *runner = srunner_create(all);
    srunner_run_all(runner, CK_ENV);
    const int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 && count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
