/* A whole text file in memory. */
#ifndef EXAMPLES_RATINGS_TEXT_H
#define EXAMPLES_RATINGS_TEXT_H

#include <stddef.h>

/* Text that begins with UTF-16's byte-order mark comes back as UTF-8, and any other as it is. A
 * zero follows its `size` bytes. The caller frees it. NULL, with errno set, if it cannot be read.
 */
char *read_text(const char *path, size_t *size);

#endif
