/* How a call that takes a batch ends. Both fill the caller's report, and return its status. */
#ifndef TBE_API_REPORTS_H
#define TBE_API_REPORTS_H

#include "core/backend.h"

/* With an error whose message is set. */
tbe_status tbe_refuse(const tbe_call *call, tbe_status status);

/* With what the back end found. */
tbe_status tbe_conclude(const tbe_call *call, tbe_report report);

#endif
