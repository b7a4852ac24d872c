#include <stdio.h>
#include <tbe/tbe.h>

int main(void) {
    tbe_table tables[] = {{sizeof(tbe_table), .rows = 1000, .width = 4},
                          {sizeof(tbe_table), .rows = 50, .width = 2}};
    tbe_layout_spec spec = {sizeof spec, TBE_FP16, .tables = tables, .num_tables = 2};
    /* One sample: rows 3, 17 and 42 of the first table, and row 7 of the second. */
    int64_t ids[] = {3, 17, 42, 7}, offsets[] = {0, 3, 4};
    tbe_batch batch = {sizeof batch, .ids64 = ids, .num_ids = 4, .offsets64 = offsets,
                       .num_offsets = 3};
    float pooled[4 + 2];
    tbe_matrix output = {sizeof output, TBE_FP32, .data = pooled, .bytes = sizeof pooled};
    tbe_layout *layout = NULL;
    tbe_buffer weights = {0};
    int failed = tbe_layout_create(&spec, &layout) ||
                 tbe_buffer_alloc(layout, tbe_weights_bytes(layout), &weights) ||
                 tbe_init_uniform(layout, weights, TBE_ALL_TABLES, /*seed=*/1, -1, 1, NULL) ||
                 tbe_forward(layout, weights, &batch, &output, NULL);
    if (failed)
        (void)fprintf(stderr, "%s\n", tbe_last_error());
    for (int i = 0; i < 6 && !failed; i++)
        printf("%.4f\n", pooled[i]);
    tbe_buffer_free(&weights);
    tbe_layout_destroy(layout);
    return failed;
}
