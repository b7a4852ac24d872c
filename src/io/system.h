/* Reading files, and the errors of the system and of a file's contents. */
#ifndef TBE_IO_SYSTEM_H
#define TBE_IO_SYSTEM_H

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "api/text.h"
#include "core/error.h"

#define TBE_DAMAGED(...) TBE_FAIL(TBE_BAD_FILE, __VA_ARGS__)

/* Sets "cannot ACTION: " and errno's text as the message, and keeps errno for tbe_about_file. */
void tbe_note_errno(const char *action);

static inline tbe_status tbe_system_failure(const char *action) {
    tbe_note_errno(action);
    return TBE_IO_ERROR;
}

static inline tbe_status tbe_no_memory(void) {
    return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory");
}

/* Puts the path before a failure's message, and restores the errno of a TBE_IO_ERROR. */
tbe_status tbe_about_file(tbe_status status, const char *path);

static inline const char *tbe_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Writes the path of `name` as seen from the folder of `path`, which may be `target`. Returns false
 * if that is too long. */
bool tbe_path_beside(const char *path, const char *name, char target[PATH_MAX]);

/* The file that a write to `path` would reach, even if it does not exist yet. Returns false, and
 * sets errno, if that is too long. */
bool tbe_follow_links(const char *path, char target[PATH_MAX]);

static inline bool tbe_is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Opens a regular file. `*descriptor` is -1, or the caller's to close even after a failure. */
tbe_status tbe_open_to_read(const char *path, int *descriptor, struct stat *about);

tbe_status tbe_read_at(int descriptor, int64_t start, void *target, size_t bytes);

#endif
