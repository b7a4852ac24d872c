/* The device's part of a transfer: one rectangle of rows and columns, converted or checked. */
#ifndef TBE_CUDA_TABLES_PIECE_CUH
#define TBE_CUDA_TABLES_PIECE_CUH

#include "cuda/core.cuh"

namespace tbe_cuda {

struct row_pair {
    int64_t table_row; /* -1 where a later repeat of the row wins */
    int64_t matrix_row;
};

/* One side of a piece, from its first column. */
struct piece_side {
    char *data;
    int64_t stride_bytes;
    tbe_dtype dtype;
};

struct piece {
    piece_side table;
    piece_side matrix;
    const row_pair *pairs; /* null where row i of one side is row i of the other */
    int64_t rows;
    int64_t columns;
    bool is_import;

    /* If set, nothing is stored. It receives the complement of the lowest number among the elements
     * that overflow, so that zero means none. Elements are numbered through the whole matrix. */
    unsigned long long *overflow;
    int64_t first_element;
    int64_t width;
};

tbe_status queue_piece(const tbe_call &call, const piece &work);

} // namespace tbe_cuda

#endif
