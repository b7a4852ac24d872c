#include "io/comparison.h"

#include <stdio.h>

#include "io/base_path.h"
#include "io/features.h"

/* A delta stands for its own base, so that there are no chains. */
static tbe_status open_whole_base(const char *given, tbe_base *base) {
    if (given[0] == '\0' || !tbe_path_beside("", given, base->path)) {
        return TBE_INVALID("the path of its base is %s", given[0] ? "too long" : "empty");
    }
    TBE_TRY(tbe_refuse_missing_base(base, tbe_open_base(base)));
    if (!base->own_base) {
        return TBE_OK;
    }
    TBE_TRY_IN(tbe_locate_base(given, base->own_base, base->path), "%s", tbe_show(given).text);
    tbe_release_base(base);
    TBE_TRY_IN(tbe_refuse_missing_base(base, tbe_open_base(base)), "\"%s\" is a delta",
               tbe_show(given).text);
    return base->own_base ? TBE_DAMAGED("\"%s\" is a delta, and its base \"%s\" has been replaced "
                                        "by another delta",
                                        tbe_show(given).text, tbe_show(base->path).text)
                          : TBE_OK;
}

/* A file with a second hard link lives on under that name. */
static bool would_replace(const char *path, const char *other, const struct stat *about) {
    struct stat target;
    char real[2][PATH_MAX];
    return stat(path, &target) == 0 && tbe_is_same_file(&target, about) &&
           (target.st_nlink == 1 || !realpath(path, real[0]) || !realpath(other, real[1]) ||
            strcmp(real[0], real[1]) == 0);
}

static tbe_status check_base_stays(const char *path, const tbe_base *base) {
    const tbe_checkpoint *checkpoint = &base->checkpoint;
    bool is_lost = would_replace(path, base->path, &checkpoint->about);
    for (int64_t s = 0; s < checkpoint->num_shards; s++) {
        is_lost |= would_replace(path, checkpoint->shards[s].path, &checkpoint->shards[s].about);
    }
    return is_lost ? TBE_INVALID("it is the base, and a delta cannot replace its own base; give "
                                 "the delta another path")
                   : TBE_OK;
}

static tbe_status find_table(const tbe_base *base, const tbe_contents *contents, int64_t t,
                             int64_t *index) {
    tbe_table_number number;
    const char *name = tbe_saved_name(contents, t, &number);
    *index = tbe_find_tensor(&base->checkpoint, name);
    if (*index < 0 || base->checkpoint.tensors[*index].rank != 2) {
        return TBE_INVALID("its base \"%s\" has no table \"%s\"; a delta needs each of its tables "
                           "there under the same name, so save a whole file",
                           tbe_show(base->path).text, tbe_show(name).text);
    }
    const tbe_tensor *tensor = &base->checkpoint.tensors[*index];
    const tbe_table_desc *table = &contents->layout->tables[t];
    const tbe_dtype dtype = contents->dtypes[t];
    const int64_t width = tbe_tight_stride(table->width, dtype);
    if (strcmp(tensor->type, tbe_type_name(dtype)) == 0 && tensor->rows == table->rows &&
        tensor->width == width) {
        return TBE_OK;
    }
    return TBE_INVALID("table \"%s\" in %s would be %s [%" PRId64 ", %" PRId64 "], and its base "
                       "\"%s\" has %s [%" PRId64 ", %" PRId64 "]; a delta needs the base's shapes "
                       "and types, so give the base's dtype or save a whole file",
                       tbe_show(name).text, tbe_dtype_names[dtype], tbe_type_name(dtype),
                       table->rows, width, tbe_show(base->path).text, tbe_show(tensor->type).text,
                       tensor->rows, tensor->width);
}

tbe_status tbe_open_comparison(const char *path, const char *base, const tbe_contents *contents,
                               tbe_comparison **comparison) {
    tbe_comparison *c = *comparison = calloc(1, sizeof *c);
    if (!c) {
        return tbe_no_memory();
    }
    c->tensors = calloc((size_t)contents->layout->num_tables, sizeof *c->tensors);
    TBE_TRY(c->tensors ? open_whole_base(base, &c->base) : tbe_no_memory());
    TBE_TRY(check_base_stays(path, &c->base));
    for (int64_t t = 0; t < contents->layout->num_tables; t++) {
        TBE_TRY(find_table(&c->base, contents, t, &c->tensors[t]));
    }
    return tbe_path_to_base(path, c->base.path, c->relative_path);
}

void tbe_close_comparison(tbe_comparison *comparison) {
    if (comparison) {
        tbe_release_base(&comparison->base);
        tbe_release_scan(&comparison->scan);
        free(comparison->tensors);
        free(comparison->rows.data);
        free(comparison->gaps.data);
        free(comparison);
    }
}

static tbe_status make_room(tbe_bytes *bytes, int64_t more) {
    if (bytes->size + more <= bytes->room) {
        return TBE_OK;
    }
    const int64_t room = 2 * bytes->size + more;
    char *data = realloc(bytes->data, (size_t)room);
    if (!data) {
        return tbe_no_memory();
    }
    *bytes = (tbe_bytes){data, bytes->size, room};
    return TBE_OK;
}

tbe_status tbe_begin_comparing(tbe_comparison *comparison, int64_t table, tbe_saved_table *found) {
    const tbe_tensor *tensor = &comparison->base.checkpoint.tensors[comparison->tensors[table]];
    tbe_checksum checksum;
    TBE_TRY(tbe_base_checksum(&comparison->base, comparison->tensors[table], &checksum));
    *found = (tbe_saved_table){.base_checksum = checksum.value};
    comparison->table = found;
    comparison->gap = 0;
    return tbe_begin_scan(&comparison->scan, tensor, (tbe_table_record){.checksum = checksum});
}

static tbe_status note_change(tbe_comparison *c) {
    TBE_TRY(make_room(&c->gaps, TBE_MOST_GAP_BYTES));
    const int bytes = tbe_encode_gap(c->gap, (unsigned char *)c->gaps.data + c->gaps.size);
    c->gaps.size += bytes;
    c->table->gap_bytes += bytes;
    c->table->changed_rows++;
    c->gap = 0;
    return TBE_OK;
}

/* The changed rows take the place of the base's, which they never overtake. */
tbe_status tbe_compare_rows(tbe_comparison *comparison, const char *data, int64_t bytes) {
    tbe_bytes *rows = &comparison->rows;
    const int64_t row_bytes = comparison->scan.patcher.row_bytes;
    rows->size = 0;
    TBE_TRY(make_room(rows, bytes));
    TBE_TRY_IN(tbe_scan_next(&comparison->scan, rows->data, bytes), "its base \"%s\"",
               tbe_show(comparison->base.path).text);
    for (int64_t at = 0; at < bytes; at += row_bytes) {
        if (memcmp(data + at, rows->data + at, (size_t)row_bytes) == 0) {
            comparison->gap++;
        } else {
            TBE_TRY(note_change(comparison));
            memcpy(rows->data + rows->size, data + at, (size_t)row_bytes);
            rows->size += row_bytes;
        }
    }
    return TBE_OK;
}
