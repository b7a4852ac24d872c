#include "io/base.h"

#include <errno.h>

#include "io/metadata.h"

static tbe_status read_checksums(tbe_base *base, tbe_table_set *saved) {
    base->checksums = calloc((size_t)base->checkpoint.num_tensors + 1, sizeof *base->checksums);
    if (!base->checksums) {
        return tbe_no_memory();
    }
    TBE_TRY(tbe_read_metadata(&base->checkpoint, NULL, saved));
    for (int64_t t = 0; t < saved->num_tables; t++) {
        base->checksums[saved->tensors[t]] = saved->records[t].checksum;
    }
    return TBE_OK;
}

static tbe_status read_base(tbe_base *base) {
    /* The path may come from a file, and merely opening a device can have an effect. */
    struct stat about;
    if (stat(base->path, &about) == 0 && !S_ISREG(about.st_mode)) {
        return TBE_DAMAGED("it is not a regular file");
    }
    TBE_TRY(tbe_open_checkpoint(base->path, &base->checkpoint));
    TBE_TRY(tbe_read_base_path(&base->checkpoint, &base->own_base));
    tbe_table_set saved = {0};
    const tbe_status status = base->own_base ? TBE_OK : read_checksums(base, &saved);
    tbe_release_table_set(&saved);
    return status;
}

tbe_status tbe_open_base(tbe_base *base) { return tbe_about_file(read_base(base), base->path); }

tbe_status tbe_refuse_missing_base(const tbe_base *base, tbe_status status) {
    if (status == TBE_IO_ERROR &&
        (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENAMETOOLONG)) {
        tbe_prefix_error(base->checkpoint.index ? "a shard of its base is missing"
                                                : "its base is missing");
        return TBE_BAD_FILE;
    }
    if (status != TBE_OK) {
        tbe_prefix_error("its base");
    }
    return status;
}

tbe_status tbe_base_checksum(tbe_base *base, int64_t tensor, tbe_checksum *checksum) {
    tbe_checksum *own = &base->checksums[tensor];
    if (!own->is_known) {
        TBE_TRY_IN(tbe_hash_tensor(&base->checkpoint.tensors[tensor], &own->value),
                   "its base \"%s\"", tbe_show(base->path).text);
        own->is_known = true;
    }
    *checksum = *own;
    return TBE_OK;
}

void tbe_release_base(tbe_base *base) {
    tbe_release_checkpoint(&base->checkpoint);
    free(base->checksums);
    base->checkpoint = (tbe_checkpoint){0};
    base->checksums = NULL;
    base->own_base = NULL;
}
