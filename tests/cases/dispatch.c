/* The choice of back end. A wrong one would show elsewhere only as skipped tests. */
#include <stdlib.h>
#include <string.h>

#include "generated/instruction_sets.h"
#include "support/fixture.h"

typedef struct instruction_set {
    const char *name;
    const char *needs;
    bool is_built;
} instruction_set;

#define BUILT(set, needs, detect) {#set, needs, true},
#define FOREIGN(set, needs) {#set, needs, false},
static const instruction_set sets[] = {TBE_BUILT_SETS(BUILT) TBE_FOREIGN_SETS(FOREIGN)};

/* By the compiler's own detection, as a second opinion on the library's. It also notices a set
 * that has dropped out of the build, and taken its tests with it. */
static bool can_run(const instruction_set *set) {
#ifdef __x86_64__
    if (strcmp(set->name, "avx2") == 0) { /* every processor with AVX2 also has F16C */
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    }
    if (strcmp(set->name, "avx512") == 0) {
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    }
#elif defined(__AARCH64EL__)
    if (strcmp(set->name, "neon") == 0) {
        return true;
    }
#endif
    return set->is_built;
}

static void expect_back_end(const char *name) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    const char *chosen = tbe_backend_name(open_layout(&p));
    EXPECT_THAT(strcmp(chosen, name) == 0, "the back end is %s, not %s", chosen, name);
}

static void fastest_back_end_is_the_default(void) {
    const char *fastest = "";
    for (int64_t i = 0; i < COUNT(sets); i++) {
        fastest = can_run(&sets[i]) ? sets[i].name : fastest;
    }
    EXPECT(unsetenv("TBE_ISA") == 0);
    expect_back_end(fastest);
}

static void environment_forces_a_back_end(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    const tbe_layout_spec spec = {sizeof spec, .tables = p.tables, .num_tables = 1};
    tbe_layout *layout = NULL;
    for (const instruction_set *set = sets; set < sets + COUNT(sets); set++) {
        EXPECT(setenv("TBE_ISA", set->name, 1) == 0);
        if (can_run(set)) {
            expect_back_end(set->name);
        } else {
            EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_UNSUPPORTED, set->needs);
        }
    }
    EXPECT(setenv("TBE_ISA", "sse9", 1) == 0);
    EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_INVALID_ARGUMENT,
                 "TBE_ISA is \"sse9\"; use " TBE_BUILT_SET_NAMES);
}

static void without_a_gpu_auto_falls_back_and_cuda_is_refused(void) {
    EXPECT(setenv("CUDA_VISIBLE_DEVICES", "", 1) == 0);
    problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    fill_batch(&p, 2, 3);
    fixture *f = verify(&p);
    EXPECT(strcmp(tbe_fallback_reason(f->layout), "") == 0);

    f->layout = open_layout_of(spec_of(&p, TBE_DEVICE_AUTO));
    EXPECT_EQUAL(tbe_layout_device(f->layout), TBE_DEVICE_CPU);
    EXPECT(strstr(tbe_fallback_reason(f->layout), "CUDA is unavailable: "));
    EXPECT(strcmp(tbe_last_error(), "") == 0);
    run_both(f);

    const tbe_layout_spec spec = spec_of(&p, TBE_DEVICE_CUDA);
    tbe_layout *layout = NULL;
    EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_UNSUPPORTED,
                 tbe_fallback_reason(f->layout));
    EXPECT(layout == NULL);
}

const test_case dispatch_cases[] = {
    CASE(fastest_back_end_is_the_default),
    CASE(environment_forces_a_back_end),
    CASE(without_a_gpu_auto_falls_back_and_cuda_is_refused),
    {0},
};
