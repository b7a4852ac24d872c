/* Usage: serve_batch FILE NUM_IDS NUM_OFFSETS ROWS. Maps the file, reads int64 ids and offsets from
 * stdin, and writes the FP32 output to stdout. The Python tests hold that against the module. */
#include <stdio.h>
#include <stdlib.h>
#include <tbe/file.h>

enum { MOST = 1 << 16 };

int main(int argc, char **argv) {
    static int64_t numbers[MOST];
    static float pooled[MOST];
    if (argc != 5) {
        return 2;
    }
    const int64_t num_ids = strtoll(argv[2], NULL, 10);
    const int64_t num_offsets = strtoll(argv[3], NULL, 10);
    const tbe_batch batch = {sizeof batch, .ids64 = numbers, .num_ids = num_ids,
                             .offsets64 = numbers + num_ids, .num_offsets = num_offsets};
    const tbe_matrix output = {sizeof output, TBE_FP32, .data = pooled, .bytes = sizeof pooled};
    tbe_file *file = NULL;
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    if ((int64_t)fread(numbers, sizeof *numbers, MOST, stdin) != num_ids + num_offsets ||
        tbe_file_open(argv[1], NULL, &file) || tbe_file_map(file, NULL, &layout, &weights) ||
        tbe_forward(layout, weights, &batch, &output, NULL)) {
        (void)fprintf(stderr, "failed: %s\n", tbe_last_error());
        return 1;
    }
    const size_t count = (size_t)(strtoll(argv[4], NULL, 10) * tbe_output_width(layout));
    return fwrite(pooled, sizeof *pooled, count, stdout) != count;
}
