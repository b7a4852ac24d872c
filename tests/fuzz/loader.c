/* A libFuzzer target: any file either fails with a printable message, or maps and loads alike.
 * A load fails for a damaged table exactly if verifying does. A delta's base lies beside the input.
 * An input that starts with # is a header and then, after a second #, its data. This target gives
 * it its length, so that a mutation can change the header's. Any other input is the whole file. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tbe/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void insist(int condition) {
    if (!condition) {
        (void)fprintf(stderr, "the latest message: %s\n", tbe_last_error());
        abort();
    }
}

static void write_input(const uint8_t *data, size_t size) {
    (void)unlink("input");
    FILE *file = fopen("input", "wb");
    insist(file != NULL);
    const uint8_t *mark = size > 0 && data[0] == '#' ? memchr(data + 1, '#', size - 1) : NULL;
    if (mark) {
        const uint64_t length = (uint64_t)(mark - data - 1);
        (void)fwrite(&length, sizeof length, 1, file);
        (void)fwrite(data + 1, 1, length, file);
        size -= length + 2;
        data = mark + 1;
    }
    insist(fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static void check_message(void) {
    insist(strncmp(tbe_last_error(), "input: ", 7) == 0);
    for (const unsigned char *at = (const unsigned char *)tbe_last_error(); *at; at++) {
        insist((*at >= ' ' && *at != 0x7f) || *at == '\n');
    }
}

static bool says(const char *text) { return strstr(tbe_last_error(), text) != NULL; }

static bool has_damaged_table(void) { return says("\" is damaged"); }

/* Whether none is damaged. A load reads nothing of a table with no rows. */
static bool verify_tables_with_rows(const tbe_file *file, int64_t num_tables) {
    bool is_sound = true;
    for (int64_t t = 0; t < num_tables; t++) {
        tbe_table table = {.struct_size = sizeof table};
        insist(tbe_file_table(file, t, &table, NULL, NULL) == TBE_OK);
        const tbe_status status = tbe_file_verify(file, t);
        if (status != TBE_OK) {
            insist(status == TBE_BAD_FILE ? has_damaged_table() : says("has no checksum"));
            check_message();
        }
        is_sound &= status != TBE_BAD_FILE || table.rows == 0;
    }
    return is_sound;
}

static void compare_map_and_load(const tbe_file *file, bool is_packed) {
    int64_t num_tables = 0;
    insist(tbe_file_summary(file, &num_tables, NULL, NULL) == TBE_OK);
    tbe_layout *layouts[2] = {0};
    tbe_buffer weights[2] = {0};
    const tbe_status loaded = tbe_file_load(file, NULL, &layouts[0], &weights[0], NULL);
    if (loaded != TBE_OK) {
        /* Opening reads no rows, so it cannot see a bad scale in another program's, or damage. */
        insist(has_damaged_table() || (is_packed && says("values that are not finite")));
        check_message();
    }
    if (tbe_file_map(file, NULL, &layouts[1], &weights[1]) != TBE_OK) {
        insist(says("cannot be mapped as FP32") || says("has TorchRec's rows") ||
               says("the gaps between its changed rows"));
        check_message();
    }
    if (!is_packed) {
        insist(verify_tables_with_rows(file, num_tables) == (loaded == TBE_OK));
    }
    for (int64_t t = 0; layouts[0] && layouts[1] && t < num_tables; t++) {
        tbe_table table = {.struct_size = sizeof table};
        tbe_dtype dtype = 0;
        size_t bytes = 0;
        insist(tbe_file_table(file, t, &table, NULL, &dtype) == TBE_OK);
        insist(tbe_row_bytes(dtype, table.width, &bytes) == TBE_OK);
        bytes *= (size_t)table.rows;
        char *copies = malloc(2 * bytes + 1);
        for (size_t i = 0; i < 2; i++) {
            const tbe_matrix target = {sizeof target, dtype, copies + i * bytes, bytes, 0};
            insist(tbe_export_table(layouts[i], weights[i], t, &target, NULL) == TBE_OK);
        }
        insist(memcmp(copies, copies + bytes, bytes) == 0);
        free(copies);
    }
    for (int i = 0; i < 2; i++) {
        tbe_buffer_free(&weights[i]);
        tbe_layout_destroy(layouts[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    write_input(data, size);
    static const char *const patterns[] = {"b", "*"};
    const tbe_packed_tables packed = {sizeof packed, TBE_TORCH_INT8 + (tbe_packing)(size % 4),
                                      .width = (int64_t)(size / 4 % 3)};
    const tbe_open_options choices[] = {
        {.struct_size = sizeof *choices},
        {sizeof *choices, .tables = patterns + size % 2, .num_tables = 2 - (int64_t)(size % 2)},
        {sizeof *choices, .packed = &packed, .num_packed = 1}};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        tbe_file *file = NULL;
        if (tbe_file_open("input", &choices[i], &file) == TBE_OK) {
            compare_map_and_load(file, choices[i].packed != NULL);
        } else {
            check_message();
        }
        tbe_file_close(file);
    }
    return 0;
}
