#include "support/failing_system.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

static _Atomic int64_t seen;
static _Atomic int64_t failing = FAIL_NONE;

void fail_request(int64_t index) {
    seen = 0;
    failing = index;
}

int64_t requests_seen(void) { return seen; }

static const void *advised_address;
static int latest_advice;

bool was_advised(const void *address, int advice) {
    return address == advised_address && advice == latest_advice;
}

static bool must_fail(void) {
    const bool fails = seen++ == failing;
    if (fails) {
        errno = ENOMEM;
    }
    return fails;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t), *__wrap_malloc(size_t);
void *__real_calloc(size_t, size_t), *__wrap_calloc(size_t, size_t);
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(madvise) __real_madvise, __wrap_madvise;
__typeof__(pthread_create) __real_pthread_create, __wrap_pthread_create;

void *__wrap_malloc(size_t bytes) { return must_fail() ? NULL : __real_malloc(bytes); }

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : __real_calloc(count, size);
}

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    return must_fail() ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}

int __wrap_madvise(void *address, size_t bytes, int advice) {
    advised_address = address;
    latest_advice = advice;
    return __real_madvise(address, bytes, advice);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *arg) {
    return must_fail() ? EAGAIN : __real_pthread_create(thread, attributes, start, arg);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
