#include "io/piece.h"

#include <stdlib.h>

#include "api/arguments.h"
#include "core/layout.h"
#include "cpu/backend.h"
#include "cpu/tables/convert.h"
#include "io/packed.h"

/* Small enough to stay in cache from reading to writing. */
enum { PIECE_VALUES = 1 << 18 };

/* No row is larger than it would be in FP32 with this many more values. That covers a scale and a
 * bias, and other programs' padding. */
enum { MOST_EXTRA_VALUES = 4 };

tbe_status tbe_open_piece(const tbe_origin *source, tbe_piece *piece) {
    *piece = (tbe_piece){.source = source};
    return tbe_cpu_backend(&piece->cpu);
}

void tbe_close_piece(tbe_piece *piece) {
    tbe_release_scan(&piece->scan);
    free(piece->original);
}

/* The pages that a conversion never touches cost nothing. */
static tbe_status make_room(tbe_piece *p, int64_t values) {
    const int64_t bytes = tbe_max(values, PIECE_VALUES) * (int64_t)sizeof(float);
    if (bytes <= p->room) {
        return TBE_OK;
    }
    free(p->original);
    p->original = bytes <= TBE_MAX_BYTES / 4 ? malloc(4 * (size_t)bytes) : NULL;
    if (!p->original) {
        p->room = 0;
        return tbe_no_memory();
    }
    p->room = bytes;
    p->converted = p->original + bytes;
    p->floats[0] = (void *)(p->original + 2 * bytes);
    p->floats[1] = (void *)(p->original + 3 * bytes);
    return TBE_OK;
}

tbe_status tbe_read_piece(tbe_piece *piece, int64_t table, int64_t first, bool needs_whole_rows) {
    const tbe_origin *source = piece->source;
    const tbe_table_desc *desc = &source->layout->tables[table];
    piece->table = table;
    piece->first = first;
    piece->dtype = source->file ? source->file->spec.tables[table].dtype : desc->dtype;
    if (needs_whole_rows || source->read_rows || tbe_is_quantised(piece->dtype)) {
        const int64_t row_room = desc->width + MOST_EXTRA_VALUES;
        piece->rows =
            tbe_min(tbe_max(1, PIECE_VALUES / row_room), desc->rows - first / desc->width);
        piece->width = desc->width;
        TBE_TRY(make_room(piece, row_room));
    } else {
        piece->rows = 1;
        piece->width = tbe_min(PIECE_VALUES, desc->rows * desc->width - first);
        TBE_TRY(make_room(piece, piece->width));
    }
    const size_t bytes = (size_t)(piece->rows * tbe_row_size(piece->width, piece->dtype));
    const int64_t row = first / desc->width;
    if (source->read_rows) {
        return source->read_rows(source->user, table, row, piece->rows, piece->original, bytes)
                   ? TBE_FAIL(TBE_CANCELLED, "read_rows cancelled the save")
                   : TBE_OK;
    }
    if (!source->file) {
        const int64_t start = tbe_values_bytes(first, desc->width, piece->dtype);
        return tbe_buffer_read(source->layout, source->weights, (size_t)(desc->byte_offset + start),
                               piece->original, bytes, source->context);
    }
    const tbe_file *file = source->file;
    if (tbe_needs_repacking(file, table)) {
        TBE_TRY(tbe_repack_rows(file, table, row, piece->rows, piece->converted, piece->original));
    } else {
        if (first == 0) {
            TBE_TRY(tbe_begin_scan(&piece->scan, tbe_file_tensor(file, table),
                                   file->chosen.records[table]));
        }
        TBE_TRY(tbe_scan_next(&piece->scan, piece->original, (int64_t)bytes));
    }
    return tbe_check_packed_rows(file, table, row, piece->rows, piece->original);
}

static tbe_misfit convert(const tbe_piece *p, const char *source, tbe_dtype source_dtype,
                          void *target, tbe_dtype target_dtype) {
    const tbe_rows_to_convert rows = {source,       target,  source_dtype,
                                      target_dtype, p->rows, p->width};
    return tbe_convert_rows(p->cpu, &p->source->threads, &rows);
}

/* FP32 holds the values of every format. */
static const float *as_floats(const tbe_piece *p, const char *data, tbe_dtype dtype, float *room) {
    if (dtype == TBE_FP32) {
        return (const void *)data;
    }
    (void)convert(p, data, dtype, room, TBE_FP32);
    return room;
}

const char *tbe_convert_piece(const tbe_piece *piece, tbe_dtype dtype, tbe_loss *loss,
                              tbe_misfit *misfit) {
    const bool is_copy = dtype == piece->dtype;
    if (!is_copy) {
        const tbe_misfit found =
            convert(piece, piece->original, piece->dtype, piece->converted, dtype);
        if (found.row >= 0) {
            const int64_t value = piece->first + found.row * piece->width + found.column;
            const int64_t width = piece->source->layout->tables[piece->table].width;
            *misfit = (tbe_misfit){value / width, value % width, found.value};
            return NULL;
        }
    }
    if (loss) {
        const float *before = as_floats(piece, piece->original, piece->dtype, piece->floats[0]);
        const float *after =
            is_copy ? before : as_floats(piece, piece->converted, dtype, piece->floats[1]);
        tbe_measure_loss(&piece->source->threads, before, after, piece->rows * piece->width, loss);
    }
    return is_copy ? piece->original : piece->converted;
}
