/* Cases that fail on purpose, between ones that pass. programs/planted_failures.sh runs them, to
 * show that the runner names each failure and that the mirror sees an access out of range. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "support/fixture.h"

/* Rows of 256 bytes, so that the emulator's allocations end at a guard page. */
static fixture *two_rows(void) {
    problem p = {.value = counting_value};
    add_table(&p, 2, 64, TBE_POOL_SUM);
    p.ids = LIST(0, 1);
    p.offsets = LIST(0, 1, 2);
    return open_fixture(&p);
}

static void passes(void) {
    printf("process %d\n", (int)getpid());
    run_both(two_rows());
}

static void passes_again(void) { passes(); }

static void expects_wrongly(void) { EXPECT_EQUAL(1 + 1, 3); }

static void crashes(void) { EXPECT(raise(SIGABRT) == 0); }

/* These two tell the library of a buffer twice the real size. */
static void writes_past_the_output(void) {
    fixture *f = two_rows();
    f->output.data = guarded_alloc((int64_t)f->output.bytes / 2);
    EXPECT_OK(run_forward(f));
}

static void reads_past_the_weights(void) {
    fixture *f = two_rows();
    f->weights.data = guarded_alloc((int64_t)f->weights.bytes / 2);
    EXPECT_OK(run_forward(f));
    EXPECT_THAT(!isnan(get_element(f->output.data, TBE_FP32, 64)), "the second row is NaN");
}

static void writes_to_an_input(void) {
    fixture *f = two_rows();
    f->output.data = (void *)f->upstream.data;
    EXPECT_OK(run_forward(f));
}

static void passes_after_the_failures(void) { passes(); }

const test_case planted_failures_cases[] = {
    CASE(passes),
    CASE(passes_again),
    CASE(expects_wrongly),
    CASE(crashes),
    CASE(writes_past_the_output),
    CASE(reads_past_the_weights),
    CASE(writes_to_an_input),
    CASE(passes_after_the_failures),
    {0},
};
