#include "support/scratch.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/guarded.h"

static const char pattern[] = "/tmp/tbe-test-XXXXXX";
static char folder[sizeof pattern];

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) { (void)nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

void enter_scratch_folder(void) {
    if (folder[0]) { /* an earlier case's, in the same process */
        remove_folder();
    } else {
        EXPECT(atexit(remove_folder) == 0);
    }
    memcpy(folder, pattern, sizeof pattern);
    EXPECT(mkdtemp(folder) && chdir(folder) == 0);
}

int64_t files_in_folder(void) {
    DIR *listing = opendir(".");
    EXPECT(listing);
    int64_t count = -2; /* . and .. */
    while (readdir(listing)) {
        count++;
    }
    (void)closedir(listing);
    return count;
}

contents read_whole(const char *path) {
    struct stat about;
    FILE *file = fopen(path, "rb");
    EXPECT_THAT(file && stat(path, &about) == 0, "cannot read %s", path);
    const contents whole = {guarded_alloc(about.st_size), (size_t)about.st_size};
    EXPECT(fread(whole.data, 1, whole.bytes, file) == whole.bytes && fclose(file) == 0);
    return whole;
}

void write_whole(const char *path, const void *data, size_t bytes) {
    (void)unlink(path); /* some file systems flush a file that is rewritten */
    FILE *file = fopen(path, "wb");
    EXPECT(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

void expect_contents(const char *path, contents expected) {
    const contents actual = read_whole(path);
    EXPECT_EQUAL(actual.bytes, expected.bytes);
    EXPECT(memcmp(actual.data, expected.data, actual.bytes) == 0);
}

static void copy_json(char *target, const char *text) {
    for (; *text; text++) {
        *target++ = (char)(*text == '\'' ? '"' : *text);
    }
}

void write_json(const char *path, const char *text) {
    char *json = guarded_alloc((int64_t)strlen(text));
    copy_json(json, text);
    write_whole(path, json, strlen(text));
}

void write_safetensors(const char *path, const char *header, size_t data_bytes) {
    const uint64_t length = strlen(header);
    char *whole = guarded_alloc((int64_t)(sizeof length + length + data_bytes));
    memcpy(whole, &length, sizeof length);
    copy_json(whole + sizeof length, header);
    for (size_t i = 0; i < data_bytes; i++) {
        whole[sizeof length + length + i] = (char)(i % 60);
    }
    write_whole(path, whole, sizeof length + length + data_bytes);
}
