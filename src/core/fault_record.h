/* What lies in a caller's fault record. All zeros is an empty one. Compiles as C and as CUDA. */
#ifndef TBE_CORE_FAULT_RECORD_H
#define TBE_CORE_FAULT_RECORD_H

#include "core/indexing.h"

/* The first two fields have the types that CUDA's atomics take. */
typedef struct tbe_fault_record {
    unsigned long long skipped_ids;
    unsigned int is_claimed; /* whoever sets it writes `fault`, and nobody else does */
    tbe_report fault;
} tbe_fault_record;

TBE_INLINE bool tbe_record_is_empty(const tbe_fault_record *record) {
    return !record->is_claimed && record->skipped_ids == 0;
}

TBE_INLINE tbe_report tbe_record_report(const tbe_fault_record *record) {
    return record->is_claimed ? record->fault : tbe_clean_report((int64_t)record->skipped_ids);
}

#endif
