#include "mirrored.h"

#include <stdlib.h>

#include "ratings/support.h"

void require(tbe_status status) {
    if (status != TBE_OK) {
        die("%s", tbe_last_error());
    }
}

mirrored create_mirrored(const tbe_layout *layout, size_t bytes) {
    mirrored memory = {.layout = layout};
    require(tbe_buffer_alloc(layout, bytes, &memory.device));
    memory.host = tbe_layout_device(layout) == TBE_DEVICE_CPU ? memory.device.data
                                                              : allocate((int64_t)bytes, 1);
    return memory;
}

void free_mirrored(mirrored *memory) {
    if (memory->host != memory->device.data) {
        free(memory->host);
    }
    tbe_buffer_free(&memory->device);
}

void to_device(const mirrored *memory) {
    if (memory->host != memory->device.data) {
        require(tbe_buffer_write(memory->layout, memory->device, 0, memory->host,
                                 memory->device.bytes, NULL));
    }
}

void to_host(const mirrored *memory) {
    if (memory->host != memory->device.data) {
        require(tbe_buffer_read(memory->layout, memory->device, 0, memory->host,
                                memory->device.bytes, NULL));
    }
}
