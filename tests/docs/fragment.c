/* Runs a fragment of C from the docs, snippet.c, among the variables that the docs take for
 * granted. Then it uses the tables, features and batch that the fragment left. */
#include <stdio.h>
#include <stdlib.h>
#include <tbe/file.h>
#include <tbe/optimizer.h>

enum { WIDTH = 16, SAMPLES = 256, BAGS = 2 * SAMPLES };

static void require(tbe_status status) {
    if (status != TBE_OK || tbe_last_error()[0]) { /* a fragment may have dropped a status */
        (void)fprintf(stderr, "%s\n", tbe_last_error());
        exit(EXIT_FAILURE);
    }
}

static tbe_buffer zeros(const tbe_layout *layout, size_t bytes) {
    tbe_buffer buffer;
    require(tbe_buffer_alloc(layout, bytes, &buffer));
    return buffer;
}

static tbe_layout *two_tables(tbe_table table, const tbe_feature *features, size_t num_features) {
    const tbe_table tables[] = {table, table};
    const tbe_layout_spec spec = {sizeof spec,
                                  .tables = tables,
                                  .num_tables = 2,
                                  .features = features,
                                  .num_features = (int64_t)num_features,
                                  .device = DEVICE};
    tbe_layout *layout = NULL;
    require(tbe_layout_create(&spec, &layout));
    return layout;
}

/* Each bag holds row 0. */
static tbe_batch one_id_a_bag(const tbe_layout *layout) {
    int64_t counting[BAGS + 1];
    for (int i = 0; i <= BAGS; i++) {
        counting[i] = i;
    }
    const tbe_buffer offsets = zeros(layout, sizeof counting);
    require(tbe_buffer_write(layout, offsets, 0, counting, sizeof counting, NULL));
    return (tbe_batch){sizeof(tbe_batch), .ids64 = zeros(layout, sizeof counting).data,
                       .num_ids = BAGS, .offsets64 = offsets.data, .num_offsets = BAGS + 1};
}

static void forward(const tbe_layout *layout, tbe_batch batch) {
    if (batch.num_blocks) {
        batch.num_offsets = batch.block_bag_starts[batch.num_blocks] + 1;
    }
    const tbe_buffer pooled = zeros(layout, sizeof(float[BAGS][WIDTH]));
    const tbe_matrix output = {sizeof output, .data = pooled.data, .bytes = pooled.bytes};
    require(tbe_forward(layout, zeros(layout, tbe_weights_bytes(layout)), &batch, &output, NULL));
}

int main(void) {
    tbe_table table = {sizeof table, .rows = 10, .width = WIDTH};
    tbe_feature features[] = {{sizeof(tbe_feature), .table = 0}, {sizeof(tbe_feature), .table = 1}};
    tbe_layout *const given = two_tables(table, features, 2);
    tbe_layout *layout = given;
    tbe_buffer weights = zeros(layout, tbe_weights_bytes(layout));
    tbe_buffer zeroed = zeros(layout, weights.bytes);
    tbe_batch batch = one_id_a_bag(layout);
    const tbe_buffer rows = zeros(layout, sizeof(float[BAGS][WIDTH]));
    tbe_const_matrix upstream = {sizeof upstream, .data = rows.data, .bytes = rows.bytes};
    int64_t most_ids = BAGS;
    int64_t most_bags = BAGS;
    size_t workspace_bytes = 0;
    require(tbe_workspace_bytes(layout, most_ids, BAGS, &workspace_bytes));
    tbe_context context = {sizeof context, .workspace = zeros(layout, workspace_bytes)};
    void *stream = NULL;
    tbe_status status = TBE_OK;
    int failed = 0;
    { /* so that the fragment may declare the same names */
#include "snippet.c"
        require(failed ? TBE_INVALID_ARGUMENT : status);
        two_tables(table, features, sizeof features / sizeof *features);
        forward(given, batch);
    }
}
