/* A shortcut for a table that fits in cache and has many ids per row. Sorting its entries would
 * make the reduction read the upstream gradient at random, many times over. Here the entries are
 * taken in input order and added straight into the chunk sums of their rows, with the same bits. */
#ifndef TBE_CPU_SMALL_TABLES_H
#define TBE_CPU_SMALL_TABLES_H

#include "cpu/grouping.h"

/* Replaces the table's entries by one per chunk, and sets its chunk_sums. Leaves a table that is
 * not of this kind as it is. */
void tbe_sum_small_table(const tbe_grouping *grouping, int64_t table, const tbe_matrix *upstream);

#endif
