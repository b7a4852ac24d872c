/* Replaces a file in one step: write a new file beside it, sync that, and rename it. Where the file
 * system allows, the new file has no name until it is whole, so a killed process leaves nothing. */
#ifndef TBE_IO_REPLACEMENT_H
#define TBE_IO_REPLACEMENT_H

#include <limits.h>

#include "io/system.h"

typedef struct tbe_replacement {
    char path[PATH_MAX];      /* with symbolic links followed */
    char temporary[PATH_MAX]; /* "" while there is none */
    int descriptor;
    uid_t owner;            /* of the old file, or -1 */
    int64_t position;       /* of the next write */
    size_t unflushed_bytes; /* appended since the disk was last set to work */
} tbe_replacement;

/* The file will have at least `bytes`. Follow it with tbe_end_replacement, whether it fails or not.
 */
tbe_status tbe_begin_replacement(const char *path, int64_t bytes, tbe_replacement *replacement);

/* Each append continues where the last one ended, or where a move has put it. */
tbe_status tbe_move_to(tbe_replacement *replacement, int64_t position);
tbe_status tbe_append(tbe_replacement *replacement, const void *data, size_t bytes);

/* Waits until the new file is safe on the disk. It can still be given up afterwards. */
tbe_status tbe_seal_replacement(tbe_replacement *replacement);

/* Puts the sealed file in place if `status` is TBE_OK, and otherwise removes it. */
tbe_status tbe_end_replacement(tbe_replacement *replacement, tbe_status status);

#endif
