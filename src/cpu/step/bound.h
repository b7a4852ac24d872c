/* Proves, nearly always, that a gradient is usable without summing it. */
#ifndef TBE_CPU_STEP_BOUND_H
#define TBE_CPU_STEP_BOUND_H

#include "core/layout.h"

/* False says nothing: the rows' sums then have to be checked. */
bool tbe_is_surely_usable(const tbe_call *call, const tbe_sources *sources, const tbe_rule *rule);

#endif
