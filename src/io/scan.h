/* Reads a stored table from start to end, with a delta's changes put in, and checks its checksum.
 */
#ifndef TBE_IO_SCAN_H
#define TBE_IO_SCAN_H

#include "io/table_set.h"

/* Zero at first. One serves any number of tables in turn. */
typedef struct tbe_scan {
    const tbe_tensor *tensor;
    tbe_table_record record;
    tbe_patcher patcher;
    tbe_hasher *hasher;
} tbe_scan;

tbe_status tbe_begin_scan(tbe_scan *scan, const tbe_tensor *tensor, tbe_table_record record);

/* The call that reads the table's last byte fails if the checksum differs. */
tbe_status tbe_scan_next(tbe_scan *scan, char *target, int64_t bytes);

/* Reads what is left for the checksum's sake, if there is one. */
tbe_status tbe_finish_scan(tbe_scan *scan);

void tbe_release_scan(tbe_scan *scan);

#endif
