/* Gives a new file the access rights of the one that it replaces. */
#ifndef TBE_IO_PERMISSIONS_H
#define TBE_IO_PERMISSIONS_H

#include "io/system.h"

/* The group, mode, access control list and extended attributes of `old`, which lies at `path`.
 * Nobody gains access where some of them cannot be copied. The owner is left to the caller. */
tbe_status tbe_copy_permissions(const char *path, const struct stat *old, int descriptor);

#endif
