/* Chooses a checkpoint's tables. */
#ifndef TBE_IO_SELECTION_H
#define TBE_IO_SELECTION_H

#include "io/table_set.h"

/* Takes over `saved`, the tables that the file lists, which is empty for another program's file.
 * `chosen` is zero at first, and gets its features. Release it whether this fails or not. */
tbe_status tbe_choose_tables(const tbe_checkpoint *checkpoint, tbe_table_set *saved,
                             const tbe_open_options *options, tbe_table_set *chosen);

#endif
