/* Runs the cases with nothing but libc, each in a process of its own. A flag may come first:
 *
 *   --together  one process runs them all, and so starts CUDA once. After a failure, a new one
 *               goes on from the next case
 *   --list      prints the cases, and runs none
 */
#include <sys/mman.h>

#include "runners/runner.h"

typedef struct chosen_case {
    const char *suite;
    const test_case *test;
} chosen_case;

static chosen_case chosen[512];
static int num_chosen;

void test_abort(const char *message) {
    (void)fprintf(stderr, "%s\n", message);
    _exit(EXIT_FAILURE);
}

static void choose_cases(int argc, char **argv) {
    for (const test_suite *suite = test_suites; suite->name; suite++) {
        for (const test_case *test = suite->cases; test->name; test++) {
            if (is_selected(suite, test, argc, argv)) {
                EXPECT(num_chosen < COUNT(chosen));
                chosen[num_chosen++] = (chosen_case){suite->name, test};
            }
        }
    }
}

/* At once, so that a run that is killed has shown how far it came. */
static void print_result(int index, bool is_ok) {
    printf("%-6s %s %s\n", is_ok ? "ok" : "FAILED", chosen[index].suite, chosen[index].test->name);
    (void)fflush(stdout);
}

/* A child runs the cases from *current to `last`, and leaves in *current the one it ended in. The
 * result of that one is the child's wait status, so that a leak found at exit counts too. */
static int run_in_child(int *current, int last, bool looks_for_backend) {
    const pid_t child = fork();
    if (child == 0) {
        if (looks_for_backend && !can_create_layout()) {
            exit(EXIT_SKIPPED);
        }
        for (;; ++*current) {
            alarm(TIMEOUT_SECONDS);
            run_case(chosen[*current].test);
            if (*current == last) {
                exit(EXIT_SUCCESS);
            }
            print_result(*current, true);
        }
    }
    int status = 0;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    return status;
}

static int run_in_children(bool is_together) {
    int *current =
        mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(current != MAP_FAILED);
    int failed = 0;
    for (; *current < num_chosen; ++*current) {
        const bool looks_for_backend = is_together && *current == 0;
        const int status =
            run_in_child(current, is_together ? num_chosen - 1 : *current, looks_for_backend);
        if (looks_for_backend && WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED) {
            return EXIT_SKIPPED;
        }
        if (WIFSIGNALED(status)) {
            (void)fprintf(stderr, "ended by a signal: %s\n", strsignal(WTERMSIG(status)));
        }
        print_result(*current, status == 0);
        failed += status != 0;
    }
    printf("%d passed, %d failed\n", num_chosen - failed, failed);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Where a debugger or a sanitizer can follow it. */
static int run_here(void) {
    if (!can_create_layout()) {
        return EXIT_SKIPPED;
    }
    run_case(chosen[0].test);
    print_result(0, true);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    const bool is_together = argc > 1 && strcmp(argv[1], "--together") == 0;
    const bool only_lists = argc > 1 && strcmp(argv[1], "--list") == 0;
    if (is_together || only_lists) {
        argc--;
        argv++;
    }
    choose_cases(argc, argv);
    if (only_lists) {
        for (int i = 0; i < num_chosen; i++) {
            printf("%s %s\n", chosen[i].suite, chosen[i].test->name);
        }
        return EXIT_SUCCESS;
    }
    if (num_chosen == 0 || num_chosen < argc - 2) {
        if (backend_is_missing()) { /* and so a build may lack its suites */
            return EXIT_SKIPPED;
        }
        test_abort("there is no such suite or case");
    }
    if (is_together) {
        return run_in_children(true);
    }
    if (argc == 3) {
        return run_here();
    }
    return backend_is_missing() ? EXIT_SKIPPED : run_in_children(false);
}
