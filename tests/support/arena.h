/* One allocation on the GPU that holds all of a call's arguments, so that they cost one copy each
 * way. TBE_TEST_MEMORY=arena turns it on. A write between two arguments fails the case, but a read
 * there goes unseen, so the emulator and compute-sanitizer use an allocation for each argument. */
#ifndef TESTS_SUPPORT_ARENA_H
#define TESTS_SUPPORT_ARENA_H

#include "support/testing.h"

/* Of an allocation on the GPU. An argument keeps its host address's distance from a multiple. */
enum { DEVICE_ALIGNMENT = 256 };

/* Where an argument lies on the GPU, and in the host's image of the arena. */
typedef struct arena_slot {
    char *device;
    const char *image;
} arena_slot;

/* An empty arena for one call. False if it is off, or if another thread has it. */
bool borrow_arena(const tbe_layout *layout);

/* Puts these bytes in the image. The slot is all NULL where they do not fit. */
arena_slot add_to_arena(const char *data, size_t bytes);

void upload_arena(const tbe_layout *layout, const tbe_context *context);

/* Refreshes the image, and fails the case if anything outside the slots has changed. */
void download_arena(const tbe_layout *layout, const tbe_context *context);

void return_arena(void);

/* Frees the GPU's memory, between cases. */
void release_arena(void);

#endif
