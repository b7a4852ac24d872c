#include "text.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { BLOCK_BYTES = 4096 };

/* In blocks, as a pipe does not know its size. */
static char *read_bytes(FILE *file, size_t *size) {
    char *bytes = NULL;
    *size = 0;
    for (int64_t blocks = 0; *size == (size_t)blocks * BLOCK_BYTES; blocks++) {
        bytes = make_room(bytes, blocks, BLOCK_BYTES);
        *size += fread(bytes + *size, 1, BLOCK_BYTES, file);
    }
    bytes[*size] = '\0';
    return bytes;
}

static char *from_utf16(char *bytes, size_t *size) {
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) {
        die("cannot convert from UTF-16: %s", strerror(errno));
    }
    size_t room = *size * 2;
    char *text = allocate((int64_t)room, 1);
    char *end = text;
    /* Half a character, such as an emoji cut short in a note, need not spoil the file. */
    while (iconv(converter, &bytes, size, &end, &room) == (size_t)-1) {
        const size_t skipped = *size < 2 ? *size : 2;
        bytes += skipped;
        *size -= skipped;
        *end++ = '?';
        room--;
    }
    iconv_close(converter);
    *size = (size_t)(end - text);
    return text;
}

char *read_text(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        return NULL;
    }
    char *bytes = read_bytes(file, size);
    const int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (error) {
        free(bytes);
        errno = error;
        return NULL;
    }
    if (strncmp(bytes, "\xFF\xFE", 2) != 0 && strncmp(bytes, "\xFE\xFF", 2) != 0) {
        return bytes;
    }
    char *text = from_utf16(bytes, size);
    free(bytes);
    return text;
}
