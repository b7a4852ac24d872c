/* A shortcut for a table that fits in cache and has many ids per row. Sorting its entries would
 * make the reduction read the upstream gradient at random, many times over. Here the ids are taken
 * in input order and added straight into the chunk sums of their rows, with the same bits. */
#ifndef TBE_CPU_BACKWARD_SMALL_TABLES_H
#define TBE_CPU_BACKWARD_SMALL_TABLES_H

#include "cpu/backward/workspace.h"

bool tbe_is_small_table(const tbe_table_desc *table, int64_t num_ids);

/* Gives a small table one entry per chunk, and sets its chunk_sums. */
void tbe_sum_small_table(const tbe_grouping *grouping, int64_t table);

#endif
