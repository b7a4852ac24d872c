#include "system/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "core/error.h"

enum { HUGE_PAGE_BYTES = 2 * 1024 * 1024 };

static size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

static void *map_pages(size_t bytes) {
    /* Only aligned stretches get huge pages, so map some slack and give it back. The end stays on
     * small pages, and the buffer never takes more memory than its size. */
    const size_t length = round_up(bytes, (size_t)sysconf(_SC_PAGESIZE));
    const size_t slack = length >= HUGE_PAGE_BYTES ? HUGE_PAGE_BYTES : 0;
    char *mapped =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return NULL;
    }
    if (slack == 0) {
        return mapped;
    }
    const size_t head = round_up((uintptr_t)mapped, HUGE_PAGE_BYTES) - (uintptr_t)mapped;
    if (head > 0) {
        (void)munmap(mapped, head);
    }
    (void)munmap(mapped + head + length, slack - head);
#ifdef MADV_HUGEPAGE
    (void)madvise(mapped + head, length, MADV_HUGEPAGE); /* ordinary pages will do if it fails */
#endif
    return mapped + head;
}

tbe_status tbe_allocate_pages(tbe_memory *memory) {
    memory->data = map_pages(memory->bytes);
    if (!memory->data) {
        return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory for a buffer of %zu bytes",
                        memory->bytes);
    }
    return TBE_OK;
}

void tbe_release_pages(const tbe_memory *memory) { (void)munmap(memory->data, memory->bytes); }
