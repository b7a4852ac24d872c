#include "io/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_LINKS = 40, MOST_NAME_TRIES = 10000 };

static tbe_status beside(const char *path, const char *name, char target[PATH_MAX]) {
    if (!tbe_path_beside(path, name, target)) {
        errno = ENAMETOOLONG;
        return tbe_system_failure("create it");
    }
    return TBE_OK;
}

/* As a write to the path would, even where the last link's target does not exist yet. */
static tbe_status follow_links(const char *path, char target[PATH_MAX]) {
    TBE_TRY(beside("", path, target));
    for (int links = 0; links < MOST_LINKS; links++) {
        char next[PATH_MAX] = {0};
        if (readlink(target, next, sizeof next - 1) < 0) {
            break;
        }
        TBE_TRY(beside(target, next, target));
    }
    return TBE_OK;
}

/* mkstemp would ignore the umask. A name that is taken is another save's, or a dead one's. */
static tbe_status create_temporary(tbe_replacement *r, mode_t mode) {
    static atomic_uint count;
    for (int tries = 0; tries < MOST_NAME_TRIES; tries++) {
        char name[48];
        char path[PATH_MAX];
        (void)snprintf(name, sizeof name, ".tbe-%d-%u.tmp", (int)getpid(), count++);
        TBE_TRY(beside(r->path, name, path));
        r->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (r->descriptor >= 0) {
            return beside("", path, r->temporary);
        }
        if (errno != EEXIST) {
            break;
        }
    }
    return tbe_system_failure("create a file in its folder");
}

/* So that a full disk shows at once. Past its size limit, the process would get a fatal signal. */
static tbe_status reserve(const tbe_replacement *r, int64_t bytes) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)bytes > limit.rlim_cur) {
        errno = EFBIG;
    } else if (fallocate(r->descriptor, FALLOC_FL_KEEP_SIZE, 0, bytes) == 0 ||
               (errno != ENOSPC && errno != EDQUOT && errno != EFBIG)) {
        return TBE_OK; /* not every file system can reserve */
    }
    char action[48];
    const int cause = errno;
    (void)snprintf(action, sizeof action, "write %" PRId64 " bytes", bytes);
    errno = cause;
    return tbe_system_failure(action);
}

tbe_status tbe_begin_replacement(const char *path, int64_t bytes, tbe_replacement *replacement) {
    replacement->descriptor = -1;
    replacement->temporary[0] = '\0';
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || path[0] == '\0')) {
        return tbe_system_failure("create it");
    }
    if (exists && !S_ISREG(old.st_mode)) {
        return TBE_INVALID("it is %s, and only a regular file can be replaced",
                           S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device");
    }
    TBE_TRY(follow_links(path, replacement->path));
    TBE_TRY(create_temporary(replacement, exists ? old.st_mode & 0700 : 0666));
    if (exists) {
        /* Whoever could read the old file can read the new, as far as this user may see to it. */
        if (fchown(replacement->descriptor, old.st_uid, old.st_gid) != 0) {
            (void)!fchown(replacement->descriptor, (uid_t)-1, old.st_gid);
        }
        (void)fchmod(replacement->descriptor, old.st_mode & 0777);
    }
    return reserve(replacement, bytes);
}

tbe_status tbe_append(tbe_replacement *replacement, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t count =
            write(replacement->descriptor, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR) {
            return tbe_system_failure("write it");
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return TBE_OK;
}

/* Makes the rename outlast a power cut. Some folders cannot be opened or synced at all. */
static tbe_status sync_folder(const tbe_replacement *r) {
    char path[PATH_MAX];
    TBE_TRY(beside(r->path, ".", path));
    const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        return TBE_OK;
    }
    const tbe_status status = fsync(folder) == 0 || errno == EINVAL || errno == EOPNOTSUPP
                                  ? TBE_OK
                                  : tbe_system_failure("sync its folder, though it is in place");
    (void)close(folder);
    return status;
}

tbe_status tbe_end_replacement(tbe_replacement *replacement, tbe_status status) {
    if (status == TBE_OK && fsync(replacement->descriptor) != 0) {
        status = tbe_system_failure("sync it");
    }
    if (replacement->descriptor >= 0 && close(replacement->descriptor) != 0 && status == TBE_OK) {
        status = tbe_system_failure("close it");
    }
    if (status == TBE_OK && rename(replacement->temporary, replacement->path) != 0) {
        status = tbe_system_failure("rename it into place");
    }
    if (status != TBE_OK && replacement->temporary[0]) {
        (void)unlink(replacement->temporary);
    }
    return status == TBE_OK ? sync_folder(replacement) : status;
}
