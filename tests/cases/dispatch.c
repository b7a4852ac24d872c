/* The choice of back end. A wrong one would show elsewhere only as skipped tests. */
#include <stdlib.h>
#include <string.h>

#include "support/fixture.h"

/* By the compiler's own detection. Every processor with AVX2 also has F16C. */
static bool has_avx2(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

static bool has_avx512(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
    return false;
#endif
}

static void fastest_back_end_is_the_default(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    EXPECT(unsetenv("TBE_ISA") == 0);
    const char *narrower = has_avx2() ? "avx2" : "portable";
    EXPECT(strcmp(tbe_backend_name(open_layout(&p)), has_avx512() ? "avx512" : narrower) == 0);
}

static void environment_forces_a_back_end(void) {
    const problem p = small_problem(TBE_FP16, TBE_POOL_SUM);
    const tbe_layout_spec spec = {sizeof spec, .tables = p.tables, .num_tables = 1};
    tbe_layout *layout = NULL;
    EXPECT(strcmp(tbe_backend_name(open_portable_layout(&p)), "portable") == 0);
    EXPECT(setenv("TBE_ISA", "avx2", 1) == 0);
    if (has_avx2()) {
        EXPECT(strcmp(tbe_backend_name(open_layout(&p)), "avx2") == 0);
    } else {
        EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_UNSUPPORTED, "lacks AVX2");
    }
    EXPECT(setenv("TBE_ISA", "avx512", 1) == 0);
    if (has_avx512()) {
        EXPECT(strcmp(tbe_backend_name(open_layout(&p)), "avx512") == 0);
    } else {
        EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_UNSUPPORTED, "lacks AVX-512");
    }
    EXPECT(setenv("TBE_ISA", "sse9", 1) == 0);
    EXPECT_ERROR(tbe_layout_create(&spec, &layout), TBE_INVALID_ARGUMENT, "TBE_ISA is \"sse9\"");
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
