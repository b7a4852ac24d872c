/* The oracle. It shares no code with the library, and holds each element of a finished call to two
 * things: its FP64 value, within what FP32 rounding can account for; and the exact bits of the
 * summation order as docs/semantics.md words it. All other bytes must be unchanged. */
#ifndef TESTS_SUPPORT_REFERENCE_H
#define TESTS_SUPPORT_REFERENCE_H

#include "support/fixture.h"

void expect_reference_forward(const fixture *f);
void expect_reference_backward(const fixture *f);

#endif
