#include "api/devices.h"

#include <stdio.h>

#include "cpu/backend.h"
#include "cuda/backend.h"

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
