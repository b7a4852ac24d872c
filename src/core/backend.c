#include "core/backend.h"

#include <stdlib.h>
#include <string.h>

#include "core/error.h"

tbe_status tbe_choose_backend(const tbe_backend **backend) {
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
