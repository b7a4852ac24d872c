/* Checks a caller's context: its threads, report, fault record and policy for bad ids. */
#ifndef TBE_API_CONTEXT_H
#define TBE_API_CONTEXT_H

#include "core/backend.h"

tbe_status tbe_read_context(const tbe_layout *layout, const tbe_context *source, tbe_call *call);

#endif
