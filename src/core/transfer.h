/* An import or an export, as every back end sees it. Compiles as C and as CUDA. */
#ifndef TBE_CORE_TRANSFER_H
#define TBE_CORE_TRANSFER_H

#include "core/formats.h"
#include "core/indexing.h"

/* Rows on their way between a table and a caller's matrix. */
typedef struct tbe_transfer {
    char *weights;
    const tbe_table_desc *table;
    const int64_t *rows; /* NULL: row i of the matrix is row i of the table */
    int64_t num_rows;
    tbe_matrix matrix;
    tbe_dtype source_dtype;
    tbe_dtype target_dtype;
    bool is_import;
} tbe_transfer;

/* The first value of a transfer that does not fit. */
typedef struct tbe_overflow {
    int64_t row; /* of the table; -1 where all fit */
    int64_t column;
    float value;
} tbe_overflow;

typedef struct tbe_row_move {
    const char *source;
    char *target;
} tbe_row_move;

TBE_INLINE int64_t tbe_table_row(const tbe_transfer *transfer, int64_t i) {
    return transfer->rows ? transfer->rows[i] : i;
}

TBE_INLINE char *tbe_matrix_row(const tbe_matrix *matrix, int64_t i) {
    return (char *)matrix->data + i * matrix->row_stride * tbe_dtype_bytes(matrix->dtype);
}

TBE_INLINE tbe_row_move tbe_row_move_at(const tbe_transfer *transfer, int64_t i) {
    char *inside = transfer->weights + tbe_row_byte(transfer->table, tbe_table_row(transfer, i));
    char *outside = tbe_matrix_row(&transfer->matrix, i);
    const tbe_row_move move = {transfer->is_import ? outside : inside,
                               transfer->is_import ? inside : outside};
    return move;
}

#endif
