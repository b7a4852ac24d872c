#include "io/replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "io/permissions.h"

enum { MOST_NAME_TRIES = 10000, FLUSH_BYTES = 16 << 20 };

static tbe_status beside(const char *path, const char *name, char target[PATH_MAX]) {
    if (!tbe_path_beside(path, name, target)) {
        errno = ENAMETOOLONG;
        return tbe_system_failure("create it");
    }
    return TBE_OK;
}

/* The path by which a file with no name can be given one. */
typedef struct open_file_path {
    char text[48];
} open_file_path;

static open_file_path path_of(int descriptor) {
    open_file_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/thread-self/fd/%d", descriptor);
    return path;
}

/* Leaves no descriptor where the file system has no such files, or /proc is not mounted. */
static void create_nameless(tbe_replacement *r, mode_t mode) {
    char folder[PATH_MAX];
    if (tbe_path_beside(r->path, ".", folder)) {
        r->descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    }
    struct stat about;
    if (r->descriptor >= 0 && stat(path_of(r->descriptor).text, &about) != 0) {
        (void)close(r->descriptor);
        r->descriptor = -1;
    }
}

/* Links the nameless file to `path` or, if there is none, creates a file there with `mode`. */
static bool claim(tbe_replacement *r, const char *path, mode_t mode) {
    if (r->descriptor >= 0) {
        return !linkat(AT_FDCWD, path_of(r->descriptor).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
    }
    r->descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return r->descriptor >= 0;
}

/* mkstemp would ignore the umask. A name that is taken is another save's, or a dead one's. */
static tbe_status claim_temporary_name(tbe_replacement *r, mode_t mode) {
    static atomic_uint count;
    for (int tries = 0; tries < MOST_NAME_TRIES; tries++) {
        char name[48];
        char path[PATH_MAX];
        (void)snprintf(name, sizeof name, ".tbe-%d-%u.tmp", (int)getpid(), count++);
        TBE_TRY(beside(r->path, name, path));
        if (claim(r, path, mode)) {
            return beside("", path, r->temporary);
        }
        if (errno != EEXIST) {
            break;
        }
    }
    return tbe_system_failure("create a file in its folder");
}

static tbe_status refuse_size(int64_t bytes, int cause) {
    char action[48];
    (void)snprintf(action, sizeof action, "write %" PRId64 " bytes", bytes);
    errno = cause;
    return tbe_system_failure(action);
}

/* Past its size limit, the process would get a fatal signal. */
static tbe_status check_size_limit(int64_t bytes) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && (rlim_t)bytes > limit.rlim_cur
               ? refuse_size(bytes, EFBIG)
               : TBE_OK;
}

/* So that a full disk shows at once. Not every file system can reserve. */
static tbe_status reserve(const tbe_replacement *r, int64_t bytes) {
    TBE_TRY(check_size_limit(bytes));
    return fallocate(r->descriptor, FALLOC_FL_KEEP_SIZE, 0, bytes) == 0 ||
                   (errno != ENOSPC && errno != EDQUOT && errno != EFBIG)
               ? TBE_OK
               : refuse_size(bytes, errno);
}

tbe_status tbe_begin_replacement(const char *path, int64_t bytes, tbe_replacement *replacement) {
    *replacement = (tbe_replacement){.descriptor = -1, .owner = (uid_t)-1};
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || path[0] == '\0')) {
        return tbe_system_failure("create it");
    }
    if (exists && !S_ISREG(old.st_mode)) {
        return TBE_INVALID("it is %s, and only a regular file can be replaced",
                           S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device");
    }
    if (!tbe_follow_links(path, replacement->path)) {
        return tbe_system_failure("create it");
    }
    const mode_t mode = exists ? 0600 : 0666;
    create_nameless(replacement, mode);
    TBE_TRY(replacement->descriptor < 0 ? claim_temporary_name(replacement, mode) : TBE_OK);
    if (exists) {
        replacement->owner = old.st_uid;
        TBE_TRY(tbe_copy_permissions(path, &old, replacement->descriptor));
    }
    return reserve(replacement, bytes);
}

/* Keeps the disk close behind the writes. Otherwise most of a save's time would pass in its one
 * fsync, where it can neither show progress nor be cancelled. */
static tbe_status keep_disk_busy(tbe_replacement *r) {
    if (r->unflushed_bytes < FLUSH_BYTES) {
        return TBE_OK;
    }
    r->unflushed_bytes = 0;
    /* The call may be missing or forbidden. But a failed write is reported here, and only once. */
    const bool has_failed =
        sync_file_range(r->descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) &&
        errno != ENOSYS && errno != EPERM && errno != EINVAL && errno != EOPNOTSUPP;
    return has_failed ? tbe_system_failure("write it") : TBE_OK;
}

tbe_status tbe_move_to(tbe_replacement *replacement, int64_t position) {
    replacement->position = position;
    return lseek(replacement->descriptor, position, SEEK_SET) < 0 ? tbe_system_failure("write it")
                                                                  : TBE_OK;
}

tbe_status tbe_append(tbe_replacement *replacement, const void *data, size_t bytes) {
    replacement->position += (int64_t)bytes;
    TBE_TRY(check_size_limit(replacement->position));
    for (size_t done = 0; done < bytes;) {
        const ssize_t count =
            write(replacement->descriptor, (const char *)data + done, bytes - done);
        if (count < 0 && errno != EINTR) {
            return tbe_system_failure("write it");
        }
        done += count > 0 ? (size_t)count : 0;
    }
    replacement->unflushed_bytes += bytes;
    return keep_disk_busy(replacement);
}

static tbe_status sync_file(const tbe_replacement *r) {
    return fsync(r->descriptor) == 0 ? TBE_OK : tbe_system_failure("sync it");
}

tbe_status tbe_seal_replacement(tbe_replacement *replacement) {
    if (!replacement->temporary[0]) {
        /* The long wait comes while a kill still leaves nothing. The second sync is short, and
         * needed: a file system need not keep a file that had no name when it was synced. */
        TBE_TRY(sync_file(replacement));
        TBE_TRY(claim_temporary_name(replacement, 0));
    }
    /* Only root can give a file away, and it may then be unable to link it. */
    (void)!fchown(replacement->descriptor, replacement->owner, (gid_t)-1);
    return sync_file(replacement);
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
