#include "io/index.h"

#include <stdlib.h>
#include <string.h>

#include "core/compiler.h"

/* Where the JSON of an index starts, or -1. A header's length has zero bytes, and text has none. */
static tbe_status find_start(const tbe_shard *file, int64_t *start) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char text[TBE_LENGTH_BYTES + 1] = {0};
    TBE_TRY(tbe_read_at(file->descriptor, 0, text,
                        (size_t)tbe_min(file->about.st_size, TBE_LENGTH_BYTES)));
    const size_t skipped = strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    const char first = text[skipped + strspn(text + skipped, " \t\r\n")];
    *start = strlen(text) == TBE_LENGTH_BYTES && (first == '{' || !first) ? (int64_t)skipped : -1;
    return TBE_OK;
}

tbe_status tbe_read_index(const tbe_shard *file, json_t **index) {
    int64_t start = -1;
    TBE_TRY(find_start(file, &start));
    if (start < 0) {
        return TBE_OK;
    }
    if (file->about.st_size > TBE_MAX_HEADER_BYTES) {
        return TBE_DAMAGED("it is oversized for an index: the limit is %d bytes",
                           TBE_MAX_HEADER_BYTES);
    }
    const int64_t bytes = file->about.st_size - start;
    char *text = NULL;
    tbe_status status = tbe_read_text(file->descriptor, start, bytes, &text);
    if (status == TBE_OK) {
        status = tbe_parse_json(&(tbe_json_source){text, bytes, "it"}, index);
    }
    free(text);
    return status;
}
