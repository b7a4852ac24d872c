#include "core/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/layout.h"

/* The fastest first. */
static const struct instruction_set {
    const char *name;
    const tbe_backend *(*backend)(void);
    const char *needs;
} instruction_sets[] = {{"avx512", tbe_avx512_backend, "AVX-512 F, BW, DQ or VL"},
                        {"avx2", tbe_avx2_backend, "AVX2, FMA or F16C"},
                        {"portable", tbe_portable_backend, ""}};

tbe_status tbe_cpu_backend(const tbe_backend **backend) {
    const char *wanted = getenv("TBE_ISA");
    const bool any = !wanted || wanted[0] == '\0';
    for (size_t i = 0; i < sizeof instruction_sets / sizeof *instruction_sets; i++) {
        const struct instruction_set *set = &instruction_sets[i];
        if (!any && strcmp(wanted, set->name) != 0) {
            continue;
        }
        *backend = set->backend();
        if (*backend) {
            return TBE_OK;
        }
        if (!any) {
            return TBE_FAIL(TBE_UNSUPPORTED, "this machine lacks %s, which TBE_ISA=%s needs",
                            set->needs, set->name);
        }
    }
    return TBE_INVALID(
        "the environment variable TBE_ISA is \"%.40s\"; use portable, avx2 or avx512",
        any ? "" : wanted);
}

tbe_status tbe_choose_backend(const tbe_layout_spec *spec, tbe_layout *layout) {
    if (spec->device != TBE_DEVICE_CPU) {
        /* Falling back is no failure, so it leaves the thread's message as it was. */
        char earlier[TBE_MESSAGE_BYTES];
        (void)snprintf(earlier, sizeof earlier, "%s", tbe_last_error());
        const tbe_status status = tbe_cuda_backend(spec->device_index, &layout->backend);
        if (status == TBE_OK || spec->device == TBE_DEVICE_CUDA) {
            layout->device_index = spec->device_index;
            return status;
        }
        (void)snprintf(layout->fallback_reason, sizeof layout->fallback_reason, "%s",
                       tbe_last_error());
        tbe_set_error("%s", earlier);
    }
    return tbe_cpu_backend(&layout->backend);
}
