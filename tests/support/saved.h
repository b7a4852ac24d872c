/* Tables that tests save and load. */
#ifndef TESTS_SUPPORT_SAVED_H
#define TESTS_SUPPORT_SAVED_H

#include "support/fixture.h"
#include "support/scratch.h"
#include "tbe/file.h"

#define VERSION_1_FILE TESTS_FOLDER "/saved/tables_v1.safetensors"
#define VERSION_2_FILE TESTS_FOLDER "/saved/tables_v2.safetensors"
#define FILLER_FILE TESTS_FOLDER "/saved/filler_v2.safetensors"
#define MAX_POOLING_FILE TESTS_FOLDER "/saved/max_pooling_v2.safetensors"
#define DELTA_FILE TESTS_FOLDER "/saved/delta_v2.safetensors"
#define DELTA_BASE_FILE TESTS_FOLDER "/saved/delta_base_v2.safetensors"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct model {
    tbe_layout *layout;
    tbe_buffer weights;
} model;

/* Random tables on the device under test. The second takes three of a stream's pieces. */
model make_model(tbe_dtype dtype, uint64_t seed);
void free_model(model m);

tbe_status save_model(const char *path, model m, tbe_dtype dtype);

tbe_status save_delta(const char *path, model m, tbe_dtype dtype, const char *base);

/* Gives the rows first, first + step and so on other values, in a table of FP32. */
void change_rows(model m, int64_t table, int64_t first, int64_t step);

/* A saved file's bytes, as they would be had it been saved with no checksums. */
contents without_checksums(const char *path);

/* The file holds the bytes of a sample from before there were checksums, and those besides. */
void expect_sample_with_checksums(const char *path, const char *sample);

/* Replaces the first `old` in a file by as many other bytes. */
void edit_file(const char *path, const char *old, const char *fresh);

/* Of the byte that is `place` bytes into a saved file's data or, if that is negative, before its
 * end. */
void flip_bit(const char *path, int64_t place, int bit);

/* `tables` is NULL, or from NAMES. */
tbe_status open_tables(const char *path, const char *const *tables, tbe_file **file);

/* For a file that should not open. */
tbe_status try_to_open(const char *path, const char *const *tables);

/* Opens the file, and verifies that table. */
tbe_status verify_file(const char *path, int64_t table);

/* Opens the file, loads it in `dtype` on the device under test, and lets go of both. */
tbe_status try_to_load(const char *path, tbe_dtype dtype);

/* As the file's queries describe it. */
const tbe_layout_spec *spec_of_file(const tbe_file *file);

/* Each has closed its file by the time that it returns. */
model map_model(const char *path, const char *const *tables);
model load_model(const char *path, const char *const *tables, tbe_dtype dtype);

/* A table of this many elements in `dtype`, in guarded memory. */
contents export_table(model m, int64_t table, int64_t elements, tbe_dtype dtype);

/* The two hold make_model's shapes, and the same bits once `a` is rounded to `dtype`. */
void expect_same_tables(model a, model b, tbe_dtype dtype);

enum { MODEL_TABLES = 4 };
extern const tbe_table model_tables[MODEL_TABLES];

#endif
