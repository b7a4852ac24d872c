/* Other people's checkpoints, written from a list of names. */
#ifndef TESTS_SUPPORT_CHECKPOINTS_H
#define TESTS_SUPPORT_CHECKPOINTS_H

#include "support/saved.h"

/* A plain name gets an FP16 matrix of one element. "name:I16:2,3" gives a 16-bit type and a shape,
 * and "name=text" is an entry of the metadata. */
void write_matrices(const char *path, const char *const *entries);

/* Opening `wanted`, which may be NULL, gives the tables of these names. */
void expect_tables(const char *path, const char *const *wanted, const char *const *names);

#endif
