#include "support/failing_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static disk_fault planted;
static int64_t faulty_call;
static int64_t calls;
static char letters[256];
static bool lacks_nameless_files;

void refuse_nameless_files(bool refuses) { lacks_nameless_files = refuses; }

void plant_disk_fault(disk_fault fault, int64_t index) {
    planted = fault;
    faulty_call = index;
    calls = 0;
    memset(letters, 0, sizeof letters);
}

const char *disk_log(void) { return letters; }

static bool must_fail(char letter) {
    if (planted == DISK_WORKS) {
        return false;
    }
    if (calls + 1 < (int64_t)sizeof letters) {
        letters[calls] = letter;
    }
    const int64_t call = calls++;
    if (planted == DISK_KILLS && call == faulty_call) {
        (void)raise(SIGKILL);
    }
    const bool fails =
        planted == DISK_STUMBLES ? strchr("pw", letter) && call % 2 == 0 : call == faulty_call;
    if (fails) {
        errno = planted == DISK_STUMBLES ? EINTR : ENOSPC;
    }
    return fails;
}

static size_t part_of(size_t bytes) {
    const bool is_before_kill = planted == DISK_KILLS && calls == faulty_call;
    return planted == DISK_STUMBLES || is_before_kill ? (bytes + 1) / 2 : bytes;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(open) __real_open, __wrap_open;
__typeof__(fallocate) __real_fallocate, __wrap_fallocate;
__typeof__(pread) __real_pread, __wrap_pread;
__typeof__(write) __real_write, __wrap_write;
__typeof__(fsync) __real_fsync, __wrap_fsync;
__typeof__(close) __real_close, __wrap_close;
__typeof__(rename) __real_rename, __wrap_rename;
__typeof__(linkat) __real_linkat, __wrap_linkat;
__typeof__(sync_file_range) __real_sync_file_range, __wrap_sync_file_range;

int __wrap_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = flags & O_CREAT || is_nameless ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (is_nameless && lacks_nameless_files) {
        errno = EOPNOTSUPP;
        return -1;
    }
    return must_fail('o') ? -1 : __real_open(path, flags, mode);
}

int __wrap_fallocate(int file, int mode, off_t start, off_t bytes) {
    return must_fail('a') ? -1 : __real_fallocate(file, mode, start, bytes);
}

ssize_t __wrap_pread(int file, void *target, size_t bytes, off_t start) {
    return must_fail('p') ? -1 : __real_pread(file, target, part_of(bytes), start);
}

ssize_t __wrap_write(int file, const void *source, size_t bytes) {
    return must_fail('w') ? -1 : __real_write(file, source, part_of(bytes));
}

int __wrap_fsync(int file) { return must_fail('s') ? -1 : __real_fsync(file); }

/* As in Linux, the descriptor is gone even after a failure. */
int __wrap_close(int file) {
    const int result = __real_close(file);
    return must_fail('c') ? -1 : result;
}

int __wrap_rename(const char *from, const char *to) {
    return must_fail('r') ? -1 : __real_rename(from, to);
}

int __wrap_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return must_fail('l') ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

int __wrap_sync_file_range(int file, off_t start, off_t bytes, unsigned flags) {
    return must_fail('f') ? -1 : __real_sync_file_range(file, start, bytes, flags);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
