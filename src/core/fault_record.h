/* What lies in a caller's fault record. All zeros is an empty one. Compiles as C and as CUDA. */
#ifndef TBE_CORE_FAULT_RECORD_H
#define TBE_CORE_FAULT_RECORD_H

#include "core/indexing.h"

/* The first three fields have the types that CUDA's atomics take. */
typedef struct tbe_fault_record {
    unsigned long long skipped_ids;
    unsigned int is_claimed; /* whoever sets it writes `fault`, and nobody else does */
    /* Likewise for the last two fields. A bad id holds back later steps, and this does not. */
    unsigned int has_not_finite;
    tbe_report fault;
    int64_t not_finite_table;
    int64_t not_finite_row;
} tbe_fault_record;

TBE_INLINE bool tbe_record_is_empty(const tbe_fault_record *record) {
    return !record->is_claimed && !record->has_not_finite && record->skipped_ids == 0;
}

/* A bad id or offset, or a table's bad settings on the device. */
TBE_INLINE bool tbe_is_bad_input(const tbe_report *report) {
    return report->status == TBE_BAD_ID || report->status == TBE_BAD_OFFSETS ||
           (report->status == TBE_INVALID_ARGUMENT && report->table >= 0);
}

/* False for most memory that was never zeroed. */
TBE_INLINE bool tbe_record_is_sound(const tbe_fault_record *record) {
    return record->has_not_finite <= 1 && record->is_claimed <= 1 &&
           (!record->is_claimed || tbe_is_bad_input(&record->fault));
}

TBE_INLINE tbe_report tbe_record_report(const tbe_fault_record *record) {
    if (record->is_claimed) {
        return record->fault;
    }
    tbe_report report = record->has_not_finite ? tbe_not_finite_report(record->not_finite_table,
                                                                       record->not_finite_row)
                                               : tbe_clean_report(0);
    report.skipped_ids = (int64_t)record->skipped_ids;
    return report;
}

#endif
