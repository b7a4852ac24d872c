/* Counts and fails the calls that a save or a load makes. The linker routes them here (--wrap). */
#ifndef TESTS_SUPPORT_FAILING_DISK_H
#define TESTS_SUPPORT_FAILING_DISK_H

#include <stdbool.h>
#include <stdint.h>

typedef enum disk_fault {
    DISK_WORKS,   /* and is not watched */
    DISK_FAILS,   /* with ENOSPC */
    DISK_KILLS,   /* the process, half-way through a write */
    DISK_STUMBLES /* every read and write is interrupted once, and then cut short */
} disk_fault;

/* Restarts the log. The fault strikes the call with this index. */
void plant_disk_fault(disk_fault fault, int64_t index);

/* A letter for each call since then: open, allocate, pread, write, flush, sync, link, close and
 * rename. */
const char *disk_log(void);

/* As a file system without O_TMPFILE does. */
void refuse_nameless_files(bool refuses);

#endif
