#include "io/system.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* Cleaning up after a failure may change errno itself. */
static _Thread_local int failed_errno;

void tbe_note_errno(const char *action) {
    failed_errno = errno;
    tbe_set_error("cannot %s: %s", action, strerror(failed_errno));
}

tbe_status tbe_about_file(tbe_status status, const char *path) {
    if (status != TBE_OK) {
        tbe_prefix_error("%s", tbe_show(path).text);
    }
    if (status == TBE_IO_ERROR) {
        errno = failed_errno;
    }
    return status;
}

bool tbe_path_beside(const char *path, const char *name, char target[PATH_MAX]) {
    const char *slash = strrchr(path, '/');
    const size_t folder = slash && name[0] != '/' ? (size_t)(slash + 1 - path) : 0;
    if (folder + strlen(name) >= PATH_MAX) {
        return false;
    }
    memmove(target, path, folder);
    memcpy(target + folder, name, strlen(name) + 1);
    return true;
}

bool tbe_follow_links(const char *path, char target[PATH_MAX]) {
    enum { MOST_LINKS = 40 };
    bool fits = tbe_path_beside("", path, target);
    for (int links = 0; fits && links < MOST_LINKS; links++) {
        char next[PATH_MAX] = {0};
        if (readlink(target, next, sizeof next - 1) < 0) {
            break;
        }
        fits = tbe_path_beside(target, next, target);
    }
    errno = fits ? errno : ENAMETOOLONG;
    return fits;
}

tbe_status tbe_open_to_read(const char *path, int *descriptor, struct stat *about) {
    /* Without O_NONBLOCK, a pipe would wait for a writer. */
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*descriptor < 0 || fstat(*descriptor, about) != 0) {
        return tbe_system_failure("open it");
    }
    if (S_ISDIR(about->st_mode) && faccessat(*descriptor, ".metadata", F_OK, 0) == 0) {
        return TBE_DAMAGED("it is a folder that holds a PyTorch distributed checkpoint; write its "
                           "tables to a file with densetbe.torch.convert_checkpoint");
    }
    if (S_ISDIR(about->st_mode)) {
        return TBE_DAMAGED("it is a folder; name the .safetensors or .index.json file in it");
    }
    if (!S_ISREG(about->st_mode)) {
        return TBE_DAMAGED("it is not a regular file; a pipe or a device cannot be loaded");
    }
    return TBE_OK;
}

tbe_status tbe_read_at(int descriptor, int64_t start, void *target, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t count =
            pread(descriptor, (char *)target + done, bytes - done, start + (int64_t)done);
        if (count == 0) {
            return TBE_DAMAGED("it was truncated after it was opened");
        }
        if (count < 0 && errno != EINTR) {
            return tbe_system_failure("read it");
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return TBE_OK;
}
