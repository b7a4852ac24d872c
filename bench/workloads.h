/* The shapes that the benchmarks run. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_LIST = 128, NUM_WORKLOADS = 7 };

/* The first few. The others run only when they are named. */
enum { NUM_DEFAULT_WORKLOADS = 6 };

typedef struct number_list {
    int count;
    int64_t at[MAX_LIST];
} number_list;

typedef struct workload {
    char name[16];
    int64_t tables;
    number_list rows; /* each list is used in turn, table by table */
    number_list dims;
    number_list lengths;
    int64_t row_cap; /* 0 for none */
    int64_t batch;
    double alpha; /* rank r is drawn in proportion to r^-alpha; 0 is uniform */
    bool poisson; /* lengths are means */
    bool weighted;
    bool forward_only;
} workload;

extern const workload built_in_workloads[NUM_WORKLOADS];

static inline int64_t in_turn(const number_list *list, int64_t table) {
    return list->at[table % list->count];
}

static inline int64_t table_rows(const workload *w, int64_t table) {
    const int64_t rows = in_turn(&w->rows, table);
    return w->row_cap > 0 && rows > w->row_cap ? w->row_cap : rows;
}

#endif
