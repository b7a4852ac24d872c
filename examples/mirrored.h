/* Memory that both the host and a layout's device work on. For a GPU it is two copies, which the
 * program keeps in step. For the CPU it is one, and the two calls that copy do nothing. */
#ifndef EXAMPLES_MIRRORED_H
#define EXAMPLES_MIRRORED_H

#include <tbe/tbe.h>

typedef struct mirrored {
    const tbe_layout *layout;
    tbe_buffer device;
    void *host;
} mirrored;

/* Ends the program with the library's message, unless the status is TBE_OK. */
void require(tbe_status status);

mirrored create_mirrored(const tbe_layout *layout, size_t bytes); /* zeroed */
void free_mirrored(mirrored *memory);

void to_device(const mirrored *memory);
void to_host(const mirrored *memory);

#endif
