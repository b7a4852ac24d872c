#include "support/arena.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* An argument too large for the arena takes longer to copy than to allocate. */
enum { ARENA_BYTES = 8 << 20, MOST_SLOTS = 16 };

/* As floats of any type the filling is a NaN, so a stray read that reaches a result spoils it. */
enum { GAP_BYTES = 512, GAP_FILL = 0xFF };

typedef struct span {
    size_t start;
    size_t end;
} span;

static atomic_bool is_borrowed;
static tbe_buffer device;
static char image[ARENA_BYTES];

/* One gap lies before each slot, and one after the last. */
static span gaps[MOST_SLOTS + 1];
static int num_slots;

static bool is_wanted(void) {
    const char *choice = getenv("TBE_TEST_MEMORY");
    return choice && strcmp(choice, "arena") == 0;
}

bool borrow_arena(const tbe_layout *layout) {
    if (!is_wanted() || atomic_exchange(&is_borrowed, true)) {
        return false;
    }
    if (!device.data) {
        EXPECT_OK(tbe_buffer_alloc(layout, ARENA_BYTES, &device));
    }
    num_slots = 0;
    gaps[0] = (span){0, GAP_BYTES};
    return true;
}

arena_slot add_to_arena(const char *data, size_t bytes) {
    const size_t earliest = gaps[num_slots].end;
    const size_t start = earliest + ((uintptr_t)data - earliest) % DEVICE_ALIGNMENT;
    if (num_slots == MOST_SLOTS || start + bytes + GAP_BYTES > ARENA_BYTES) {
        return (arena_slot){0};
    }
    gaps[num_slots++].end = start;
    gaps[num_slots] = (span){start + bytes, start + bytes + GAP_BYTES};
    memcpy(image + start, data, bytes);
    return (arena_slot){(char *)device.data + start, image + start};
}

void upload_arena(const tbe_layout *layout, const tbe_context *context) {
    for (const span *gap = gaps; gap <= gaps + num_slots; gap++) {
        memset(image + gap->start, GAP_FILL, gap->end - gap->start);
    }
    EXPECT_OK(tbe_buffer_write(layout, device, 0, image, gaps[num_slots].end, context));
}

void download_arena(const tbe_layout *layout, const tbe_context *context) {
    EXPECT_OK(tbe_buffer_read(layout, device, 0, image, gaps[num_slots].end, context));
    for (int i = 0; i <= num_slots; i++) {
        for (size_t byte = gaps[i].start; byte < gaps[i].end; byte++) {
            EXPECT_THAT(image[byte] == (char)GAP_FILL,
                        "a write outside the arguments, at byte %zu of the gap after %d of them",
                        byte - gaps[i].start, i);
        }
    }
}

void return_arena(void) { is_borrowed = false; }

void release_arena(void) { tbe_buffer_free(&device); }
