/* The API's call that checks an open file's tables against their checksums. */
#include "api/arguments.h"
#include "io/opened.h"
#include "io/scan.h"

static tbe_status verify_tables(const tbe_file *file, int64_t first, int64_t end, tbe_scan *scan) {
    for (int64_t t = first; t < end; t++) {
        if (!file->chosen.records[t].checksum.is_known) {
            return TBE_FAIL(TBE_UNSUPPORTED,
                            "table \"%s\" has no checksum, so it cannot be verified. Release 0.1 "
                            "and other programs write none; saving or converting it adds one",
                            tbe_show(file->names[t]).text);
        }
    }
    for (int64_t t = first; t < end; t++) {
        TBE_TRY(tbe_begin_scan(scan, tbe_file_tensor(file, t), file->chosen.records[t]));
        TBE_TRY(tbe_finish_scan(scan));
    }
    return TBE_OK;
}

tbe_status tbe_file_verify(const tbe_file *file, int64_t table) {
    TBE_TRY(tbe_check_pointer(file, "file"));
    const bool all = table == TBE_ALL_TABLES;
    TBE_TRY(all ? TBE_OK : tbe_check_index(table, file->spec.num_tables, "table"));
    tbe_scan scan = {0};
    const tbe_status status =
        verify_tables(file, all ? 0 : table, all ? file->spec.num_tables : table + 1, &scan);
    tbe_release_scan(&scan);
    return tbe_about_file(status, file->path);
}
