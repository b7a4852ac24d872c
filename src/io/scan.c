#include "io/scan.h"

#include "core/compiler.h"

enum { BLOCK_BYTES = 256 << 10 };

tbe_status tbe_begin_scan(tbe_scan *scan, const tbe_tensor *tensor, tbe_table_record record) {
    scan->tensor = tensor;
    scan->record = record;
    TBE_TRY(record.checksum.is_known ? tbe_start_hash(&scan->hasher) : TBE_OK);
    return tbe_begin_patching(tensor, record.changes, &scan->patcher);
}

static int64_t bytes_left(const tbe_scan *scan) {
    return tbe_tensor_bytes(scan->tensor) - scan->patcher.done;
}

/* For a delta, it finds out which of the two files has to be fetched again. */
static tbe_status refuse_values(const tbe_scan *scan) {
    const tbe_shown name = tbe_show(scan->tensor->name);
    if (scan->record.changes.values) {
        uint64_t of_base = 0;
        TBE_TRY(tbe_hash_tensor(scan->tensor, &of_base));
        if (of_base != scan->record.base_checksum.value) {
            return TBE_DAMAGED("table \"%s\" is damaged in the base, \"%s\": its values do not "
                               "match its checksum",
                               name.text, tbe_show(scan->tensor->shard->path).text);
        }
    }
    return TBE_DAMAGED("table \"%s\" is damaged: its values do not match its checksum", name.text);
}

tbe_status tbe_scan_next(tbe_scan *scan, char *target, int64_t bytes) {
    TBE_TRY(tbe_read_tensor(scan->tensor, scan->patcher.done, target, (size_t)bytes));
    TBE_TRY(tbe_patch(&scan->patcher, target, bytes));
    if (!scan->record.checksum.is_known) {
        return TBE_OK;
    }
    tbe_add_to_hash(scan->hasher, target, (size_t)bytes);
    return bytes_left(scan) > 0 || tbe_hash_so_far(scan->hasher) == scan->record.checksum.value
               ? TBE_OK
               : refuse_values(scan);
}

tbe_status tbe_finish_scan(tbe_scan *scan) {
    if (!scan->record.checksum.is_known) {
        return TBE_OK;
    }
    char *block = malloc((size_t)tbe_min(BLOCK_BYTES, bytes_left(scan) + 1));
    if (!block) {
        return tbe_no_memory();
    }
    tbe_status status = TBE_OK;
    do { /* once even for a table of no rows */
        status = tbe_scan_next(scan, block, tbe_min(BLOCK_BYTES, bytes_left(scan)));
    } while (status == TBE_OK && bytes_left(scan) > 0);
    free(block);
    return status;
}

void tbe_release_scan(tbe_scan *scan) { tbe_release_hasher(scan->hasher); }
