/* What the two runners share. Usage of both: RUNNER [SUITE [CASE]], with TBE_ISA as the back end.
 */
#ifndef TESTS_RUNNERS_RUNNER_H
#define TESTS_RUNNERS_RUNNER_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/fixture.h"

/* CTest reports this exit code as skipped. */
enum { EXIT_SKIPPED = 77, TIMEOUT_SECONDS = 1200 };

static inline bool is_selected(const test_suite *suite, const test_case *test, int argc,
                               char **argv) {
    return (argc < 2 || strcmp(argv[1], suite->name) == 0) &&
           (argc < 3 || strcmp(argv[2], test->name) == 0);
}

static inline bool backend_is_missing(void) {
    const tbe_table table = {sizeof table, .rows = 1, .width = 1};
    const tbe_layout_spec spec = {sizeof spec, .tables = &table, .num_tables = 1};
    tbe_layout *layout = NULL;
    const bool missing = tbe_layout_create(&spec, &layout) == TBE_UNSUPPORTED;
    tbe_layout_destroy(layout);
    if (missing) {
        printf("skipped: %s\n", tbe_last_error());
    }
    return missing;
}

static inline void run_case(const test_case *test) {
    test->run();
    release_test_resources();
}

#endif
