/* Runs the cases with nothing but libc, each in a process of its own. */

#include "runners/runner.h"

void test_abort(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    _exit(EXIT_FAILURE);
}

static bool passes(const test_case *test) {
    (void)fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        alarm(TIMEOUT_SECONDS);
        run_case(test);
        exit(EXIT_SUCCESS);
    }
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv) {
    /* A case that is named runs in this process, where a debugger or a sanitizer can follow it. */
    const bool runs_here = argc > 2;
    if (runs_here ? !can_create_layout() : backend_is_missing()) {
        return EXIT_SKIPPED;
    }
    int passed = 0;
    int failed = 0;
    for (const test_suite *suite = test_suites; suite->name; suite++) {
        for (const test_case *test = suite->cases; test->name; test++) {
            if (is_selected(suite, test, argc, argv)) {
                const bool ok = runs_here ? (run_case(test), true) : passes(test);
                printf("%-6s %s %s\n", ok ? "ok" : "FAILED", suite->name, test->name);
                passed += ok;
                failed += !ok;
            }
        }
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed == 0 && passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
