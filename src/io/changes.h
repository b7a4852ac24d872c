/* The rows of a table that a delta holds, and how they are put into the base's.
 *
 * A row is located by its gap: the number of unchanged rows before it, since the last changed one.
 * Gaps are unsigned LEB128, and most take one byte. A row's number would take eight, which is a
 * quarter as much again as a row of 16 FP16 values. */
#ifndef TBE_IO_CHANGES_H
#define TBE_IO_CHANGES_H

#include "io/safetensors.h"

/* After the table's name. No tensor has the name itself, so no reader takes it for the table. */
#define TBE_VALUES_SUFFIX ".changed_values"
#define TBE_GAPS_SUFFIX ".changed_gaps"

enum { TBE_MOST_GAP_BYTES = 9, TBE_WINDOW_BYTES = 4096 };

/* Both are NULL for a table of a whole file. */
typedef struct tbe_changes {
    const tbe_tensor *values; /* a matrix with the type and the width of the base's */
    const tbe_tensor *gaps;
} tbe_changes;

/* Returns the number of bytes. */
int tbe_encode_gap(int64_t gap, unsigned char *target);

/* Reads a tensor from start to end, in small steps and with few system calls. */
typedef struct tbe_window {
    const tbe_tensor *tensor;
    int64_t taken; /* bytes of the tensor */
    char block[TBE_WINDOW_BYTES];
} tbe_window;

typedef struct tbe_patcher {
    const tbe_tensor *base;
    tbe_window values;
    tbe_window gaps;
    int64_t row_bytes;
    int64_t next_row; /* to change, or the number of rows once none is left */
    int64_t done;     /* bytes of the table */
} tbe_patcher;

tbe_status tbe_begin_patching(const tbe_tensor *base, tbe_changes changes, tbe_patcher *patcher);

/* `target` holds the base's next bytes, which may start and end within a row. Only the changed rows
 * are touched. */
tbe_status tbe_patch(tbe_patcher *patcher, char *target, int64_t bytes);

#endif
