#include "core/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/layout.h"

tbe_status tbe_cpu_backend(const tbe_backend **backend) {
    const char *wanted = getenv("TBE_ISA");
    const tbe_backend *avx2 = tbe_avx2_backend();
    if (!wanted || wanted[0] == '\0') {
        *backend = avx2 ? avx2 : tbe_portable_backend();
    } else if (strcmp(wanted, "portable") == 0) {
        *backend = tbe_portable_backend();
    } else if (strcmp(wanted, "avx2") != 0) {
        return TBE_INVALID("the environment variable TBE_ISA is \"%.40s\"; use portable or avx2",
                           wanted);
    } else if (avx2) {
        *backend = avx2;
    } else {
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "TBE_ISA is avx2, and this machine lacks AVX2, FMA or F16C");
    }
    return TBE_OK;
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
