/* What the two runners share. Usage of both: RUNNER [SUITE [CASE]...], with the back end
 * from TBE_ISA and TBE_TEST_DEVICE. */
#ifndef TESTS_RUNNERS_RUNNER_H
#define TESTS_RUNNERS_RUNNER_H

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/arena.h"
#include "support/fixture.h"

/* CTest reports this exit code as skipped. */
enum { EXIT_SKIPPED = 77, TIMEOUT_SECONDS = 1200 };

static inline bool is_selected(const test_suite *suite, const test_case *test, int argc,
                               char **argv) {
    bool is_named = argc < 3;
    for (int i = 2; i < argc; i++) {
        is_named = is_named || strcmp(argv[i], test->name) == 0;
    }
    return (!test->is_cpu_only || device_under_test() == TBE_DEVICE_CPU) &&
           (argc < 2 || strcmp(argv[1], suite->name) == 0) && is_named;
}

static inline bool can_create_layout(void) {
    const problem p = small_problem(TBE_FP32, TBE_POOL_SUM);
    const tbe_layout_spec spec = spec_of(&p, device_under_test());
    tbe_layout *layout = NULL;
    const bool missing = tbe_layout_create(&spec, &layout) == TBE_UNSUPPORTED;
    tbe_layout_destroy(layout);
    if (missing) {
        printf("skipped: %s\n", tbe_last_error());
    }
    return !missing;
}

/* A child finds out, as CUDA does not work in the children of a process that has started it. */
static inline bool backend_is_missing(void) {
    const pid_t child = fork();
    if (child == 0) {
        exit(can_create_layout() ? EXIT_SUCCESS : EXIT_SKIPPED);
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) &&
           WEXITSTATUS(status) == EXIT_SKIPPED;
}

/* It leaves the process fit for another case. */
static inline void run_case(const test_case *test) {
    test->run();
    release_test_resources();
    release_arena();
    EXPECT(fesetenv(FE_DFL_ENV) == 0);
    test_note("%s", "");
}

#endif
