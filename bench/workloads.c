#include "workloads.h"

/* clang-format off */
#define NUMBERS(...) {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}

/* MLPerf DLRM-DCNv2's table sizes and multi-hot sizes, with rows capped to fit a small host. */
#define DCN_TABLES \
    .tables = 26, .dims = NUMBERS(128), .row_cap = 1000000, .alpha = 1.05, \
    .rows = NUMBERS(40000000, 39060, 17295, 7424, 20265, 3, 7122, 1543, 63, 40000000, 3067956, \
                    405282, 10, 2209, 11938, 155, 4, 976, 14, 40000000, 40000000, 40000000, \
                    590152, 12973, 108, 36), \
    .lengths = NUMBERS(3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, \
                       3, 1, 1)

const workload built_in_workloads[NUM_WORKLOADS] = {
    /* The default shape of FBGEMM's benchmark. */
    {"uniform", .tables = 32, .rows = NUMBERS(100000), .dims = NUMBERS(128),
     .lengths = NUMBERS(20), .batch = 512},
    {"dcn", DCN_TABLES, .batch = 2048},
    /* One online request. */
    {"serve", DCN_TABLES, .batch = 1, .forward_only = true},
    /* DLRM's tables on the Criteo Kaggle data. */
    {"criteo", .tables = 26, .dims = NUMBERS(16), .lengths = NUMBERS(1), .batch = 2048,
     .alpha = 1.05,
     .rows = NUMBERS(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593,
                     3194, 27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105,
                     142572)},
    /* Many tables of many widths, with ragged, weighted bags. */
    {"mixed", .tables = 96, .rows = NUMBERS(50000),
     .dims = NUMBERS(4, 8, 16, 32, 64, 128, 192, 256), .lengths = NUMBERS(1, 3, 20),
     .poisson = true, .weighted = true, .batch = 256, .alpha = 1.15},
    /* Small tables that stay in cache, the kind that data-parallel training replicates. */
    {"hot", .tables = 8, .rows = NUMBERS(1000), .dims = NUMBERS(64), .lengths = NUMBERS(40),
     .batch = 512, .alpha = 1.15},
    /* For judging a GPU's bandwidth, which its cache must not add to. In FP16 each table is 20
     * times an L2 cache of 50 MB, and 96% of a batch's ids are the first to name their row. */
    {"large", .tables = 8, .rows = NUMBERS(4000000), .dims = NUMBERS(128), .lengths = NUMBERS(20),
     .batch = 16384},
};
/* clang-format on */
