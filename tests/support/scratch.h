/* Files for a test, in a folder of its own. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include "support/testing.h"

typedef struct contents {
    char *data; /* guarded memory */
    size_t bytes;
} contents;

/* Makes an empty folder the current one. It is removed by the next call, or at exit. */
void enter_scratch_folder(void);

int64_t files_in_folder(void);

contents read_whole(const char *path);
void write_whole(const char *path, const void *data, size_t bytes);
void expect_contents(const char *path, contents expected);

/* JSON is easier to write in C with ' for ", which these two swap back. */
void write_json(const char *path, const char *text);

/* Its data bytes count up from 0, and start again after 59, so that every value is finite. */
void write_safetensors(const char *path, const char *header, size_t data_bytes);

#endif
