#include "cli/non_finite.h"

#include <sys/mman.h>
#include <unistd.h>

#include "cli/output.h"

enum { PIECE_BYTES = 1 << 20 };

/* A value is not finite if its exponent is all ones. A saved file's values are aligned. */
static int64_t count_in_piece(const void *data, size_t bytes, tbe_dtype dtype) {
    uint32_t count = 0;
    if (dtype == TBE_FP32) {
        const uint32_t exponent = 0x7f800000;
        for (size_t i = 0; i < bytes / 4; i++) {
            count += (((const uint32_t *)data)[i] & exponent) == exponent;
        }
    } else {
        const uint16_t exponent = dtype == TBE_FP16 ? 0x7c00 : 0x7f80;
        for (size_t i = 0; i < bytes / 2; i++) {
            count += (((const uint16_t *)data)[i] & exponent) == exponent;
        }
    }
    return count;
}

/* Pages are given back once they are read, so that a file of any size takes little memory. */
static int64_t count_in_table(char *data, size_t bytes, tbe_dtype dtype) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    int64_t count = 0;
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        const size_t piece = bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES;
        count += count_in_piece(data + done, piece, dtype);
        const size_t into_page = (uintptr_t)(data + done) % page;
        (void)madvise(data + done - into_page, into_page + piece, MADV_DONTNEED);
    }
    return count;
}

void count_non_finite(const char *path, int64_t *counts, int64_t num_tables) {
    tbe_file *file = NULL;
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    require(tbe_file_open(path, NULL, &file));
    require(tbe_file_map(file, NULL, &layout, &weights));
    size_t start = 0; /* a saved file's tables are in order, with no gaps */
    for (int64_t t = 0; t < num_tables; t++) {
        tbe_table table = {.struct_size = sizeof table};
        tbe_dtype dtype = TBE_FP32;
        require(tbe_file_table(file, t, &table, NULL, &dtype));
        const size_t bytes = (size_t)(table.rows * table.width) * (dtype == TBE_FP32 ? 4 : 2);
        counts[t] = bytes > 0 ? count_in_table((char *)weights.data + start, bytes, dtype) : 0;
        start += bytes;
    }
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
    tbe_file_close(file);
}
