#include "io/delta.h"

#include "io/base.h"
#include "io/base_path.h"
#include "io/metadata.h"

/* A delta may name any file, so the message quotes nothing of what that holds. */
static tbe_status open_whole_base(tbe_base *base) {
    const tbe_status status = tbe_open_base(base);
    if (status == TBE_IO_ERROR || status == TBE_OUT_OF_MEMORY) {
        return tbe_refuse_missing_base(base, status);
    }
    if (status != TBE_OK || base->own_base) {
        return TBE_DAMAGED("its base \"%s\" has been replaced%s", tbe_show(base->path).text,
                           status == TBE_OK
                               ? " by a delta, and a base has to be a whole file"
                               : " or damaged, and does not open; tbe info on it says why");
    }
    return TBE_OK;
}

static tbe_status check_is_same_base(tbe_base *base, const tbe_table_set *saved) {
    for (int64_t t = 0; t < saved->num_tables; t++) {
        const tbe_tensor *tensor = tbe_tensor_of(&base->checkpoint, saved, t);
        tbe_checksum found;
        TBE_TRY(tbe_base_checksum(base, saved->tensors[t], &found));
        if (found.value != saved->records[t].base_checksum.value) {
            return TBE_DAMAGED(
                "its base \"%s\" has been replaced: table \"%s\" there does not have "
                "the checksum that it had when the delta was saved",
                tbe_show(base->path).text, tbe_show(tensor->name).text);
        }
    }
    return TBE_OK;
}

static tbe_status join_base(tbe_file *file, const char *relative_base, tbe_base *base,
                            tbe_table_set *saved) {
    TBE_TRY(tbe_locate_base(file->path, relative_base, base->path));
    file->base_path = strdup(base->path);
    TBE_TRY(file->base_path ? open_whole_base(base) : tbe_no_memory());
    TBE_TRY_IN(tbe_read_metadata(&file->checkpoint, &base->checkpoint, saved),
               "as a delta on \"%s\"", tbe_show(base->path).text);
    TBE_TRY(check_is_same_base(base, saved));
    file->delta = file->checkpoint;
    file->checkpoint = base->checkpoint;
    base->checkpoint = (tbe_checkpoint){0};
    return TBE_OK;
}

tbe_status tbe_open_delta(tbe_file *file, const char *relative_base, tbe_table_set *saved) {
    tbe_base base = {0};
    const tbe_status status = join_base(file, relative_base, &base, saved);
    tbe_release_base(&base);
    return status;
}
