#include "io/writer.h"

#include "io/filler.h"

tbe_status tbe_open_writer(const char *path, const char *base, tbe_contents contents,
                           tbe_writer *writer) {
    *writer = (tbe_writer){contents, .file.descriptor = -1};
    writer->saved = calloc((size_t)contents.layout->num_tables, sizeof *writer->saved);
    if (!writer->saved) {
        return tbe_no_memory();
    }
    if (base) {
        TBE_TRY(tbe_open_comparison(path, base, &contents, &writer->comparison));
        writer->contents.base = writer->comparison->relative_path;
    }
    const tbe_header *plan = &writer->plan;
    TBE_TRY(tbe_make_header(&writer->contents, &writer->plan));
    const int64_t least_bytes = plan->data_start + (base ? 0 : plan->data_bytes);
    TBE_TRY(tbe_begin_replacement(path, least_bytes, &writer->file));
    return tbe_move_to(&writer->file, plan->data_start);
}

tbe_status tbe_begin_table(tbe_writer *writer, int64_t table) {
    if (writer->plan.has_fillers) {
        static const char zeros[TBE_FLOAT_ALIGNMENT];
        const int64_t bytes =
            tbe_filler_bytes(writer->file.position, writer->contents.dtypes[table]);
        TBE_TRY(tbe_append(&writer->file, zeros, (size_t)bytes));
    }
    TBE_TRY(tbe_start_hash(&writer->hasher));
    return writer->comparison
               ? tbe_begin_comparing(writer->comparison, table, &writer->saved[table])
               : TBE_OK;
}

tbe_status tbe_write_values(tbe_writer *writer, const char *data, int64_t bytes) {
    tbe_add_to_hash(writer->hasher, data, (size_t)bytes);
    tbe_comparison *comparison = writer->comparison;
    if (!comparison) {
        return tbe_append(&writer->file, data, (size_t)bytes);
    }
    TBE_TRY(tbe_compare_rows(comparison, data, bytes));
    return tbe_append(&writer->file, comparison->rows.data, (size_t)comparison->rows.size);
}

void tbe_end_table(tbe_writer *writer, int64_t table) {
    writer->saved[table].checksum = tbe_hash_so_far(writer->hasher);
}

static tbe_status write_header(tbe_writer *writer, tbe_header *header) {
    writer->contents.saved = writer->saved;
    TBE_TRY(tbe_make_header(&writer->contents, header));
    const uint64_t length = (uint64_t)writer->plan.data_start - TBE_LENGTH_BYTES;
    TBE_TRY(tbe_move_to(&writer->file, 0));
    TBE_TRY(tbe_append(&writer->file, &length, sizeof length));
    TBE_TRY(tbe_append(&writer->file, header->text, header->text_bytes));
    char spaces[TBE_DATA_ALIGNMENT];
    memset(spaces, ' ', sizeof spaces);
    for (int64_t left = (int64_t)(length - header->text_bytes); left > 0;
         left -= TBE_DATA_ALIGNMENT) {
        TBE_TRY(tbe_append(&writer->file, spaces, (size_t)tbe_min(left, TBE_DATA_ALIGNMENT)));
    }
    return TBE_OK;
}

tbe_status tbe_seal_writer(tbe_writer *writer) {
    if (writer->comparison) {
        const tbe_bytes *gaps = &writer->comparison->gaps;
        TBE_TRY(tbe_append(&writer->file, gaps->data, (size_t)gaps->size));
    }
    tbe_header header = {0};
    const tbe_status status = write_header(writer, &header);
    tbe_release_header(&header);
    return status == TBE_OK ? tbe_seal_replacement(&writer->file) : status;
}

tbe_status tbe_close_writer(tbe_writer *writer, tbe_status status) {
    tbe_close_comparison(writer->comparison);
    tbe_release_hasher(writer->hasher);
    tbe_release_header(&writer->plan);
    free(writer->saved);
    return tbe_end_replacement(&writer->file, status);
}
