/* Seeded random problems that mix every option. A failure names its seed. */
#include <string.h>

#include "support/fixture.h"
#include "support/random_problems.h"

static void verify_seeds(uint64_t first, uint64_t end) {
    for (uint64_t seed = first; seed < end; seed++) {
        test_note("seed %" PRIu64, seed);
        const problem p = draw_problem(seed);
        verify(&p);
        release_fixtures();
    }
}

/* Whatever lies in ids and offsets, no pass strays from its buffers, and all back ends agree. */
static void spoiled_problems_get_the_portable_paths_report(void) {
    tbe_status (*const passes[])(fixture *) = {run_forward, run_backward, run_zeroing};
    int64_t seen[TBE_BAD_OFFSETS + 1] = {0};
    for (uint64_t seed = 0; seed < 120; seed++) {
        test_note("seed %" PRIu64, seed);
        uint64_t state = ~seed;
        problem p = draw_problem(seed);
        spoil(&p.ids, &state, random_below(&state, 4));
        spoil(&p.offsets, &state, one_in(&state, 2) ? 0 : 1 + random_below(&state, 3));
        fixture *f = open_fixture(&p);
        fixture *portable = clone_fixture(f);
        use_layout(portable, open_portable_layout(&p));
        for (int64_t i = 0; i < COUNT(passes); i++) {
            EXPECT_EQUAL(passes[i](f), passes[i](portable));
            EXPECT(memcmp(&f->report, &portable->report, sizeof f->report) == 0);
            EXPECT(memcmp(f->gradients.tables.data, portable->gradients.tables.data,
                          f->gradients.tables.bytes) == 0);
        }
        seen[f->report.status]++;
        release_fixtures();
    }
    EXPECT(seen[TBE_OK] > 10 && seen[TBE_BAD_ID] > 10 && seen[TBE_BAD_OFFSETS] > 10);
}

static void random_problems(void) { verify_seeds(0, 250); }
static void many_more_random_problems(void) { verify_seeds(250, 5000); }

const test_case random_shapes_cases[] = {
    CASE(random_problems), CASE(spoiled_problems_get_the_portable_paths_report), {0}};
const test_case slow_random_shapes_cases[] = {CASE(many_more_random_problems), {0}};
