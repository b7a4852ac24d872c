#include "io/stream.h"

#include "api/misfits.h"
#include "core/layout.h"

static tbe_status write_piece(const tbe_stream *stream, const tbe_piece *p, const char *data,
                              size_t bytes) {
    if (stream->target) {
        return tbe_write_values(stream->target, data, (int64_t)bytes);
    }
    const tbe_origin *source = &stream->source;
    const tbe_table_desc *table = &source->layout->tables[p->table];
    const int64_t start = tbe_values_bytes(p->first, table->width, table->dtype);
    return tbe_buffer_write(source->layout, source->weights, (size_t)(table->byte_offset + start),
                            data, bytes, source->context);
}

/* Otherwise the message would seem to be about the file that is being written. */
static tbe_status about_input(const tbe_stream *stream, int64_t t, tbe_status status) {
    const tbe_file *input = stream->target ? stream->source.file : NULL;
    if (!input) {
        return status;
    }
    return tbe_about_file(status,
                          input->base_path ? input->path : tbe_file_tensor(input, t)->shard->path);
}

static tbe_status move_table(const tbe_stream *stream, int64_t t, tbe_piece *p, tbe_loss *loss,
                             tbe_progress *progress) {
    const tbe_layout *layout = stream->source.layout;
    const tbe_table_desc *table = &layout->tables[t];
    const tbe_dtype dtype = stream->target ? stream->target->contents.dtypes[t] : table->dtype;
    const bool needs_whole_rows = tbe_is_quantised(dtype) || stream->options.base;
    for (int64_t first = 0; first < table->rows * table->width; first = tbe_piece_end(p)) {
        TBE_TRY(about_input(stream, t, tbe_read_piece(p, t, first, needs_whole_rows)));
        tbe_misfit misfit;
        const char *data = tbe_convert_piece(p, dtype, loss, &misfit);
        if (!data) {
            /* A flipped bit may be why the value does not fit. */
            TBE_TRY(about_input(stream, t, tbe_finish_scan(&p->scan)));
            const char *const *names = stream->options.names;
            return tbe_refuse_misfit(names ? names : layout->table_names, t, misfit, dtype);
        }
        const int64_t bytes = p->rows * tbe_row_size(p->width, dtype);
        TBE_TRY(write_piece(stream, p, data, (size_t)bytes));
        TBE_TRY(tbe_advance(progress, bytes, p->rows * p->width));
    }
    return TBE_OK;
}

static tbe_status move_tables(const tbe_stream *stream, tbe_piece *p, tbe_progress *progress) {
    const tbe_save_options *options = &stream->options;
    tbe_writer *target = stream->target;
    const bool measures =
        options->rounding_errors || options->relative_errors || options->non_finite_counts;
    for (int64_t i = 0; i < stream->source.layout->num_tables; i++) {
        const int64_t t = target ? target->plan.order[i] : i;
        tbe_loss loss = {0};
        TBE_TRY(target ? tbe_begin_table(target, t) : TBE_OK);
        TBE_TRY(move_table(stream, t, p, measures ? &loss : NULL, progress));
        if (target) {
            tbe_end_table(target, t);
        }
        if (options->rounding_errors) {
            options->rounding_errors[t] = loss.largest_error;
        }
        if (options->relative_errors) {
            options->relative_errors[t] = loss.relative_error;
        }
        if (options->non_finite_counts) {
            options->non_finite_counts[t] = loss.non_finite;
        }
    }
    return TBE_OK;
}

tbe_status tbe_stream_tables(const tbe_stream *stream, tbe_progress *progress) {
    tbe_piece piece;
    tbe_status status = tbe_open_piece(&stream->source, &piece);
    if (status == TBE_OK) {
        status = move_tables(stream, &piece, progress);
    }
    tbe_close_piece(&piece);
    return status;
}
