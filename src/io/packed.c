#include "io/packed.h"

#include <math.h>

#include "api/arguments.h"
#include "api/elements.h"
#include "core/float_mode.h"
#include "core/layout.h"
#include "io/features.h"
#include "io/known_names.h"
#include "io/patterns.h"

/* TorchRec's scale and bias are FP16 at either depth. Unless it keeps them in tensors of their own,
 * they come before the codes, and the row may be padded. */
enum { HALF_BYTES = 2, TORCHREC_SCALING_BYTES = 2 * HALF_BYTES, TORCHREC_ALIGNMENT = 16 };

static tbe_dtype dtype_of(tbe_packing packing) {
    return packing == TBE_TORCH_INT8 || packing == TBE_TORCHREC_INT8 ? TBE_INT8 : TBE_INT4;
}

static bool is_torchrec(tbe_packing packing) {
    return packing == TBE_TORCHREC_INT8 || packing == TBE_TORCHREC_INT4;
}

static bool is_undescribed(const tbe_file *file, int64_t table) {
    return !(file->chosen.tables[table].flags & TBE_HAS_DTYPE);
}

/* ---- Describing */

static tbe_status read_entry(const tbe_open_options *options, int64_t index,
                             tbe_packed_tables *entry) {
    TBE_TRY(TBE_READ_ELEMENT(entry, options->packed, index, width, "it"));
    if (entry->packing < 0 || entry->packing > TBE_TORCHREC_INT4) {
        return TBE_INVALID("packing is %" PRId32 "; use TBE_TORCH_INT8, TBE_TORCH_INT4, "
                           "TBE_TORCHREC_INT8 or TBE_TORCHREC_INT4",
                           entry->packing);
    }
    return tbe_check_count(entry->width, 0, TBE_MAX_WIDTH, "width");
}

static tbe_status apply_entry(tbe_file *file, const tbe_packed_tables *entry) {
    const int64_t count = file->chosen.num_tables;
    const tbe_pattern pattern = tbe_pattern_among(entry->tables, file->names, count);
    const char *example = NULL;
    bool is_used = false;
    for (int64_t t = 0; t < count; t++) {
        example = !example && is_undescribed(file, t) ? file->names[t] : example;
        if (is_undescribed(file, t) && tbe_matches(pattern, file->names[t])) {
            tbe_packed_table *packed = &file->packed[t];
            packed->packing = entry->packing ? entry->packing : packed->packing;
            packed->width = entry->width ? entry->width : packed->width;
            is_used = true;
        }
    }
    if (!example) {
        return TBE_INVALID("it records the format and the width of every chosen table, so none of "
                           "them is another program's packed rows");
    }
    return is_used ? TBE_OK
                   : TBE_INVALID("no packed table matches \"%s\"; the first is called \"%s\"",
                                 tbe_show(entry->tables).text, tbe_show(example).text);
}

/* `*found` is NULL if the table has no such tensor beside it. */
static tbe_status find_beside(const tbe_file *file, const tbe_tensor *codes, const char *suffix,
                              const tbe_tensor **found) {
    TBE_TRY(tbe_find_suffixed(&file->checkpoint, codes->tied_to ? codes->tied_to : codes->name,
                              suffix, found));
    const tbe_tensor *tensor = *found;
    if (tensor && (tbe_tensor_dtype(tensor) != TBE_FP16 || tensor->rows != codes->rows ||
                   tbe_tensor_bytes(tensor) != codes->rows * HALF_BYTES)) {
        return TBE_DAMAGED("\"%s\" does not hold one F16 for each of its %" PRId64 " rows",
                           tbe_show(tensor->name).text, codes->rows);
    }
    return TBE_OK;
}

static tbe_status find_scaling(const tbe_file *file, const tbe_tensor *codes,
                               tbe_packed_table *packed) {
    TBE_TRY(find_beside(file, codes, TBE_SCALES_SUFFIX, &packed->scales));
    TBE_TRY(find_beside(file, codes, TBE_BIASES_SUFFIX, &packed->biases));
    if (!packed->scales != !packed->biases) {
        return TBE_DAMAGED("it has only one of the tensors *" TBE_SCALES_SUFFIX
                           " and *" TBE_BIASES_SUFFIX);
    }
    if (packed->scales && !is_torchrec(packed->packing)) {
        return TBE_INVALID("its scales are in \"%s\", so its rows are TorchRec's, and not %s",
                           tbe_show(packed->scales->name).text, tbe_packing_names[packed->packing]);
    }
    return TBE_OK;
}

/* PyTorch and TorchRec write only even widths in four bits, so only the form that may be
 * padded hides the width. */
static tbe_status settle_width(const tbe_tensor *codes, tbe_packed_table *packed) {
    const tbe_dtype dtype = dtype_of(packed->packing);
    const char *name = tbe_packing_names[packed->packing];
    const bool is_fused = is_torchrec(packed->packing) && !packed->scales;
    const int64_t row_bytes = codes->width;
    const int64_t most_bytes = row_bytes - (is_fused         ? TORCHREC_SCALING_BYTES
                                            : packed->scales ? 0
                                                             : tbe_scaling_bytes(dtype));
    const int64_t per_byte = 8 / tbe_format_of(dtype)->value_bits;
    if (most_bytes < 1 || most_bytes > TBE_MAX_WIDTH / per_byte) {
        return TBE_INVALID("no %s row has %" PRId64 " bytes", name, row_bytes);
    }
    const bool may_be_padded = is_fused && row_bytes % TORCHREC_ALIGNMENT == 0;
    const int64_t widest = most_bytes * per_byte;
    const int64_t narrowest =
        tbe_max(0, most_bytes - (may_be_padded ? TORCHREC_ALIGNMENT : 1)) * per_byte + 1;
    if (packed->width == 0 && !is_fused) {
        packed->width = widest;
    }
    if (packed->width >= narrowest && packed->width <= widest) {
        return TBE_OK;
    }
    tbe_set_error("a %s row of %" PRId64 " bytes has a width of %" PRId64, name, row_bytes,
                  narrowest);
    if (widest > narrowest) {
        tbe_extend_error(" to %" PRId64, widest);
    }
    if (packed->width > 0) {
        tbe_extend_error(", not %" PRId64, packed->width);
    } else {
        tbe_extend_error("%s. Give the tbe command --width N or --width PATTERN=N, or set a width "
                         "in options.packed",
                         widest > narrowest ? ", and the file does not record which"
                                            : " if that form is right, which you have to confirm");
    }
    return TBE_INVALID_ARGUMENT;
}

static tbe_status describe_table(tbe_file *file, int64_t t) {
    const tbe_tensor *codes = tbe_file_tensor(file, t);
    tbe_packed_table *packed = &file->packed[t];
    const tbe_shown name = tbe_show(codes->name);
    if (!packed->packing) {
        return TBE_FAIL(TBE_UNSUPPORTED,
                        "table \"%s\" is U8, and must be F32, F16 or BF16. If PyTorch or TorchRec "
                        "packed its rows, say how: use tbe convert with --from torch-int8, "
                        "torch-int4, torchrec-int8 or torchrec-int4, or set options.packed in C",
                        name.text);
    }
    TBE_TRY_IN(find_scaling(file, codes, packed), "table \"%s\"", name.text);
    TBE_TRY_IN(settle_width(codes, packed), "table \"%s\"", name.text);
    tbe_set_format(&file->chosen.tables[t], dtype_of(packed->packing), packed->width);
    return TBE_OK;
}

tbe_status tbe_describe_packed_tables(tbe_file *file, const tbe_open_options *options) {
    file->packed = calloc((size_t)file->chosen.num_tables, sizeof *file->packed);
    if (!file->packed) {
        return tbe_no_memory();
    }
    for (int64_t i = 0; i < options->num_packed; i++) {
        tbe_packed_tables entry;
        TBE_TRY_IN(read_entry(options, i, &entry), "options.packed[%" PRId64 "]", i);
        TBE_TRY(apply_entry(file, &entry));
    }
    for (int64_t t = 0; t < file->chosen.num_tables; t++) {
        TBE_TRY(is_undescribed(file, t) ? describe_table(file, t) : TBE_OK);
    }
    return TBE_OK;
}

/* ---- Reading */

bool tbe_needs_repacking(const tbe_file *file, int64_t table) {
    return is_torchrec(file->packed[table].packing);
}

static tbe_status read_rows(const tbe_tensor *tensor, int64_t row_bytes, int64_t first,
                            int64_t count, char *target) {
    return tbe_read_tensor(tensor, first * row_bytes, target, (size_t)(count * row_bytes));
}

/* Within a format the bits are copied. FP32 holds any FP16, in any floating-point mode. */
static void store_half(const char *half, char *scaling, int64_t index, tbe_dtype dtype) {
    const tbe_dtype stored = tbe_format_of(dtype)->scaling_dtype;
    if (stored == TBE_FP16) {
        memcpy(scaling + index * HALF_BYTES, half, HALF_BYTES);
    } else {
        tbe_store(scaling, index, stored, tbe_load(half, 0, TBE_FP16));
    }
}

tbe_status tbe_repack_rows(const tbe_file *file, int64_t table, int64_t first, int64_t count,
                           char *scratch, char *target) {
    const tbe_tensor *tensor = tbe_file_tensor(file, table);
    const tbe_packed_table *packed = &file->packed[table];
    const tbe_table_desc *desc = &file->layout->tables[table];
    const int64_t stride = tensor->width;
    TBE_TRY(read_rows(tensor, stride, first, count, scratch));
    const char *codes = packed->scales ? scratch : scratch + TORCHREC_SCALING_BYTES;
    char *scales = packed->scales ? scratch + count * stride : scratch;
    char *biases = scales + (packed->scales ? count : 1) * HALF_BYTES;
    const int64_t step = packed->scales ? HALF_BYTES : stride;
    if (packed->scales) {
        TBE_TRY(read_rows(packed->scales, HALF_BYTES, first, count, scales));
        TBE_TRY(read_rows(packed->biases, HALF_BYTES, first, count, biases));
    }
    const int64_t code_bytes = tbe_columns_bytes(desc->width, desc->dtype);
    for (int64_t row = 0; row < count; row++, target += desc->row_bytes) {
        memcpy(target, codes + row * stride, (size_t)code_bytes);
        store_half(scales + row * step, target + code_bytes, 0, desc->dtype);
        store_half(biases + row * step, target + code_bytes, 1, desc->dtype);
    }
    return TBE_OK;
}

/* The largest code's value is finite only if the scale, the bias and all other values are. */
static int64_t count_finite_rows(const tbe_table_desc *desc, const char *rows, int64_t count) {
    const float largest_code = (float)((1 << tbe_format_of(desc->dtype)->value_bits) - 1);
    const char *scalings = rows + tbe_columns_bytes(desc->width, desc->dtype);
    for (int64_t row = 0; row < count; row++) {
        const tbe_scaling scaling = tbe_load_scaling(scalings + row * desc->row_bytes, desc->dtype);
        if (!isfinite(tbe_decode(largest_code, scaling))) {
            return row;
        }
    }
    return count;
}

tbe_status tbe_check_packed_rows(const tbe_file *file, int64_t table, int64_t first, int64_t count,
                                 const char *rows) {
    const tbe_packing packing = file->packed[table].packing;
    if (!packing) {
        return TBE_OK;
    }
    const tbe_table_desc *desc = &file->layout->tables[table];
    const tbe_float_mode mode = tbe_float_mode_enter();
    const int64_t finite = count_finite_rows(desc, rows, count);
    tbe_float_mode_leave(mode);
    return finite == count
               ? TBE_OK
               : TBE_INVALID("table \"%s\", row %" PRId64 ": read as %s of width %" PRId64
                             ", its scale and bias give values that are not finite. The form or "
                             "the width is probably wrong: check --from and --width, or "
                             "options.packed in C",
                             tbe_show(file->names[table]).text, first + finite,
                             tbe_packing_names[packing], desc->width);
}
