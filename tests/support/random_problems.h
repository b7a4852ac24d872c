/* Seeded random problems that mix every option. */
#ifndef TESTS_SUPPORT_RANDOM_PROBLEMS_H
#define TESTS_SUPPORT_RANDOM_PROBLEMS_H

#include "support/problem.h"

bool one_in(uint64_t *state, int64_t n);

/* Half of them have tables of one float type, and the others mix all formats. */
problem draw_problem(uint64_t seed);

/* The same tables and types, with a batch of any other kind and another upstream gradient. */
problem draw_other_batch(problem p, uint64_t seed);

/* A pooled problem in which about two of three features, and at least one, take the maximum. Half
 * of them have tied values. */
problem draw_max_problem(uint64_t seed);

/* The same tables and blocks, with new ids in fixed-length bags. */
problem with_fixed_bags(problem p);

/* Replaces the list by a copy in which so many values are anything. */
void spoil(int_list *list, uint64_t *state, int64_t times);

#endif
