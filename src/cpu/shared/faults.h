/* Finds bad offsets and ids. The parallel passes only notice that there is one; a serial scan then
 * names the lowest, so a report does not depend on the number of threads. */
#ifndef TBE_CPU_SHARED_FAULTS_H
#define TBE_CPU_SHARED_FAULTS_H

#include "core/backend.h"

tbe_report tbe_check_offsets(const tbe_threads *threads, const tbe_lookup *lookup);

/* The outcome of a pass that met this many bad ids, under the call's policy. */
tbe_report tbe_judge_ids(const tbe_call *call, const tbe_lookup *lookup, int64_t bad_ids);

#endif
