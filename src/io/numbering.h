/* Finds the numbered table that is missing, and would move the later ones down. */
#ifndef TBE_IO_NUMBERING_H
#define TBE_IO_NUMBERING_H

#include "io/checkpoint.h"

/* `names` are sorted, and are all the tables that `pattern` matches, or the default tables if that
 * is NULL. A name that the pattern would not match was left out on purpose, and is no gap.
 * Numbers in a name's first `skipped` bytes do not count. */
tbe_status tbe_check_numbering(const tbe_checkpoint *checkpoint, const char *const *names,
                               int64_t count, const char *pattern, size_t skipped);

/* For a name that belongs among the tables. Says why it is none: `tensor` is NULL, or unfit. */
tbe_status tbe_refuse_gap(const char *name, const tbe_tensor *tensor);

#endif
