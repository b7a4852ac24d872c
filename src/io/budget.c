/* The API's call that chooses the tables' formats for a file of a given size. */
#include "api/arguments.h"
#include "core/float_mode.h"
#include "io/header.h"
#include "io/knapsack.h"
#include "io/progress.h"
#include "io/spec.h"

/* Below this width, not even int4 halves a row of FP16. A small table has fewer bytes in FP16 than
 * the second number, or less than that part of the average table's. */
enum { NARROWEST_QUANTISED = 8, SMALL_BYTES = 16384, SMALL_PART = 100 };

TBE_KNOWS_FORMATS(5);

typedef struct plan {
    tbe_origin source; /* whose layout has the pinned formats */
    tbe_save_options options;
    int64_t budget;
    uint32_t *allowed; /* by table: a bit for each format */
    bool *stays_in_fp16;
    tbe_item *items;
    tbe_dtype *dtypes;  /* the choice so far */
    int64_t num_spared; /* small or narrow tables that a pin to int4 would shrink */
} plan;

static uint32_t bit(tbe_dtype dtype) { return 1U << dtype; }

static int64_t table_count(const plan *p) { return p->source.layout->num_tables; }

static tbe_dtype own_dtype(const plan *p, int64_t t) {
    return p->source.file->spec.tables[t].dtype;
}

static int64_t table_bytes(const plan *p, int64_t t, tbe_dtype dtype) {
    const tbe_table_desc *table = &p->source.layout->tables[t];
    return table->rows * tbe_row_size(table->width, dtype);
}

typedef struct file_size {
    int64_t header;
    int64_t tables; /* the rest is fillers */
    int64_t whole;
} file_size;

static tbe_status size_of_choice(const plan *p, file_size *size) {
    const tbe_contents contents = {p->source.layout, tbe_saved_names(&p->source, &p->options),
                                   .dtypes = p->dtypes};
    tbe_header header = {0};
    const tbe_status status = tbe_make_header(&contents, &header);
    *size = (file_size){header.data_start, 0, header.data_start + header.data_bytes};
    for (int64_t t = 0; status == TBE_OK && t < table_count(p); t++) {
        size->tables += table_bytes(p, t, p->dtypes[t]);
    }
    tbe_release_header(&header);
    return status;
}

static tbe_status allow_formats(plan *p, const tbe_layout_spec *spec) {
    int64_t average = 0;
    for (int64_t t = 0; t < table_count(p); t++) {
        average += table_bytes(p, t, TBE_FP16);
    }
    average /= table_count(p);
    for (int64_t t = 0; t < table_count(p); t++) {
        tbe_table table;
        TBE_TRY(tbe_spec_table(p->source.file, spec, t, &table));
        const bool gains_little =
            table.width < NARROWEST_QUANTISED ||
            table_bytes(p, t, TBE_FP16) < tbe_max(SMALL_BYTES, average / SMALL_PART);
        const tbe_dtype kept = own_dtype(p, t) == TBE_FP32 ? TBE_FP16 : own_dtype(p, t);
        p->num_spared += gains_little && !(table.flags & TBE_HAS_DTYPE) &&
                         table_bytes(p, t, TBE_INT4) < table_bytes(p, t, kept);
        if ((table.flags & TBE_HAS_DTYPE) || (gains_little && own_dtype(p, t) != TBE_FP32)) {
            p->allowed[t] = bit(p->source.layout->tables[t].dtype);
        } else {
            p->stays_in_fp16[t] = gains_little;
            p->allowed[t] = gains_little ? bit(TBE_FP16) | bit(TBE_BF16) : bit(TBE_NUM_FORMATS) - 1;
        }
    }
    return TBE_OK;
}

/* Chooses each table's smallest format, and fails if even that is too much. */
static tbe_status choose_smallest(const plan *p, const char *caveat, file_size *size) {
    for (int64_t t = 0; t < table_count(p); t++) {
        int64_t fewest = INT64_MAX;
        for (tbe_dtype dtype = 0; dtype < TBE_NUM_FORMATS; dtype++) {
            if ((p->allowed[t] & bit(dtype)) && table_bytes(p, t, dtype) < fewest) {
                fewest = table_bytes(p, t, dtype);
                p->dtypes[t] = dtype;
            }
        }
    }
    TBE_TRY(size_of_choice(p, size));
    if (size->whole <= p->budget) {
        return TBE_OK;
    }
    tbe_set_error("its tables cannot fit in %" PRId64 " bytes: the smallest possible file has "
                  "%" PRId64 " bytes%s",
                  p->budget, size->whole, caveat);
    if (p->num_spared > 0) {
        tbe_extend_error(". That keeps %" PRId64
                         " small or narrow table%s in FP16 or unchanged. To "
                         "go lower, pin such tables with --dtype PATTERN=int4, or with "
                         "TBE_HAS_DTYPE in C",
                         p->num_spared, p->num_spared > 1 ? "s" : "");
    }
    return TBE_INVALID_ARGUMENT;
}

/* The formats whose errors the choice depends on. The table's own has none, and so beats any other
 * that is no smaller. */
static uint32_t formats_to_measure(const plan *p, int64_t t) {
    const uint32_t allowed = p->allowed[t];
    const tbe_dtype own = own_dtype(p, t);
    uint32_t formats = (allowed & (allowed - 1)) == 0 ? 0 : allowed;
    for (tbe_dtype dtype = 0; dtype < TBE_NUM_FORMATS && (allowed & bit(own)); dtype++) {
        formats &= table_bytes(p, t, dtype) < table_bytes(p, t, own) ? ~0U : ~bit(dtype);
    }
    return formats;
}

static tbe_status measure_table(const plan *p, int64_t t, tbe_piece *piece,
                                tbe_progress *progress) {
    const tbe_table_desc *table = &p->source.layout->tables[t];
    const uint32_t measured = formats_to_measure(p, t);
    uint32_t *allowed = &p->allowed[t];
    tbe_loss losses[TBE_NUM_FORMATS] = {0};
    for (int64_t first = 0; measured && first < table->rows * table->width;
         first = tbe_piece_end(piece)) {
        TBE_TRY(tbe_read_piece(piece, t, first, !p->stays_in_fp16[t]));
        for (tbe_dtype dtype = 0; dtype < TBE_NUM_FORMATS; dtype++) {
            tbe_misfit misfit;
            if ((measured & *allowed & bit(dtype)) &&
                !tbe_convert_piece(piece, dtype, &losses[dtype], &misfit)) {
                *allowed &= ~bit(dtype);
            }
        }
        TBE_TRY(tbe_advance(progress, piece->rows * tbe_row_size(piece->width, piece->dtype),
                            piece->rows * piece->width));
    }
    if (p->stays_in_fp16[t] && !(*allowed & bit(TBE_FP16))) {
        *allowed |= bit(TBE_FP32);
    }
    const tbe_dtype own = own_dtype(p, t);
    if (*allowed & bit(own)) {
        tbe_add_option(&p->items[t], (tbe_option){table_bytes(p, t, own), 0, own});
    }
    for (tbe_dtype dtype = 0; dtype < TBE_NUM_FORMATS; dtype++) {
        if (*allowed & bit(dtype)) {
            tbe_add_option(&p->items[t], (tbe_option){table_bytes(p, t, dtype),
                                                      losses[dtype].squared_errors, dtype});
        }
    }
    return TBE_OK;
}

static tbe_status measure_tables(const plan *p) {
    tbe_progress progress = {.options = &p->options};
    for (int64_t t = 0; t < table_count(p); t++) {
        progress.total += formats_to_measure(p, t) ? table_bytes(p, t, own_dtype(p, t)) : 0;
    }
    tbe_piece piece;
    tbe_status status = tbe_open_piece(&p->source, &piece);
    for (int64_t t = 0; t < table_count(p) && status == TBE_OK; t++) {
        status = measure_table(p, t, &piece, &progress);
    }
    tbe_close_piece(&piece);
    return status == TBE_OK ? tbe_report_progress(&progress) : status;
}

/* The size of the header and the fillers depends a little on the choice. So this starts from one
 * page less than the smallest file's header, and tries again with each larger size that a choice
 * turns out to need. */
static tbe_status choose_best(const plan *p, file_size smallest) {
    file_size size = {.whole = tbe_max(TBE_DATA_ALIGNMENT, smallest.header - TBE_DATA_ALIGNMENT)};
    do {
        const int64_t room = p->budget - (size.whole - size.tables);
        if (room < smallest.tables) {
            return choose_smallest(p, "", &size);
        }
        const tbe_float_mode mode = tbe_float_mode_enter();
        const tbe_status status = tbe_pack_items(p->items, table_count(p), room);
        tbe_float_mode_leave(mode);
        TBE_TRY(status);
        for (int64_t t = 0; t < table_count(p); t++) {
            p->dtypes[t] = p->items[t].options[p->items[t].chosen].dtype;
        }
        TBE_TRY(size_of_choice(p, &size));
    } while (size.whole > p->budget);
    return TBE_OK;
}

static tbe_status choose(plan *p, const tbe_layout_spec *spec) {
    for (int64_t t = 0; t < table_count(p); t++) {
        p->dtypes[t] = p->source.layout->tables[t].dtype;
    }
    file_size size;
    TBE_TRY(size_of_choice(p, &size));
    if (size.whole <= p->budget) {
        return TBE_OK;
    }
    TBE_TRY(allow_formats(p, spec));
    TBE_TRY(choose_smallest(p, "", &size));
    TBE_TRY(measure_tables(p));
    TBE_TRY(choose_smallest(p, ", since some tables have values that smaller formats cannot hold",
                            &size));
    return choose_best(p, size);
}

static tbe_status make_plan(plan p, const tbe_layout_spec *spec, const tbe_save_options *options,
                            tbe_dtype *dtypes) {
    TBE_TRY(tbe_read_save_options(options, &p.source, &p.options));
    const size_t count = (size_t)table_count(&p);
    p.allowed = calloc(count, sizeof *p.allowed);
    p.stays_in_fp16 = calloc(count, sizeof *p.stays_in_fp16);
    p.items = calloc(count, sizeof *p.items);
    p.dtypes = calloc(count, sizeof *p.dtypes);
    const tbe_status status =
        p.allowed && p.stays_in_fp16 && p.items && p.dtypes ? choose(&p, spec) : tbe_no_memory();
    if (status == TBE_OK) {
        memcpy(dtypes, p.dtypes, count * sizeof *dtypes);
    }
    free(p.allowed);
    free(p.stays_in_fp16);
    free(p.items);
    free(p.dtypes);
    return status;
}

tbe_status tbe_file_choose_dtypes(const tbe_file *file, const tbe_layout_spec *spec,
                                  int64_t file_bytes, const tbe_save_options *options,
                                  tbe_dtype *dtypes, int64_t num_tables) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    TBE_TRY(tbe_check_count(file_bytes, 0, INT64_MAX, "file_bytes"));
    if (num_tables != file->spec.num_tables) {
        return TBE_INVALID("num_tables is %" PRId64 ", and there are %" PRId64 " tables",
                           num_tables, file->spec.num_tables);
    }
    TBE_TRY(tbe_check_array(dtypes, num_tables, sizeof *dtypes, "dtypes"));
    tbe_layout_spec checked;
    TBE_TRY(tbe_read_host_spec(file, spec, &checked));
    checked.dtype = TBE_OWN_DTYPES;
    tbe_layout *layout = NULL;
    tbe_status status = tbe_make_file_layout(file, checked, &layout);
    if (status == TBE_OK) {
        const plan p = {.source = {layout, .file = file}, .budget = file_bytes};
        status = make_plan(p, &checked, options, dtypes);
    }
    tbe_layout_destroy(layout);
    return tbe_about_file(status, file->path);
}
