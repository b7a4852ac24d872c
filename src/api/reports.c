/* Brings bad ids, offsets and gradients to the caller: as a message, a report, and through a fault
 * record. */
#include "api/reports.h"

#include "api/arguments.h"
#include "api/context.h"
#include "api/table_names.h"
#include "core/layout.h"

_Static_assert(sizeof(tbe_fault_record) <= TBE_FAULT_RECORD_BYTES, "callers allocate this much");

/* A fault record may hold the fault of another layout, whose names are unknown. */
static tbe_table_label label_of(const tbe_layout *layout, tbe_report fault) {
    bool is_own = layout && fault.table >= 0 && fault.table < layout->num_tables;
    if (is_own && fault.feature >= 0) {
        is_own = fault.feature < layout->num_features &&
                 layout->features[fault.feature].table == fault.table &&
                 layout->tables[fault.table].rows == fault.valid_max + 1;
    }
    return tbe_label_table(is_own ? layout->table_names : NULL, fault.table);
}

/* A step's fault has a table, and no feature. */
static void describe_step_fault(tbe_report report, const char *table) {
    if (report.status == TBE_NOT_FINITE) {
        tbe_set_error("non-finite or huge gradient in %s, row %" PRId64, table, report.value);
    } else if (report.status == TBE_BAD_ID) {
        tbe_set_error("bad id %" PRId64 " at position %" PRId64 " of the sparse gradient: %s's "
                      "rows ascend, so it must be in [%" PRId64 ", %" PRId64 ")",
                      report.value, report.position, table, report.valid_min, report.valid_max + 1);
    } else if (report.status == TBE_INVALID_ARGUMENT) {
        tbe_set_error("the learning rate or the weight decay of %s is outside [0, %g)", table,
                      TBE_SETTING_LIMIT);
    } else {
        tbe_set_error("bad start of %s in the sparse gradient: it disagrees with the next, or with "
                      "the buffers' sizes",
                      table);
    }
    tbe_extend_error("; the step changed nothing");
}

static tbe_status deliver(const tbe_call *call, tbe_report report) {
    if (call->report) {
        tbe_write_struct(call->report, &report, sizeof report);
    }
    if (report.table >= 0 && report.feature < 0) {
        describe_step_fault(report, label_of(call->layout, report).text);
    } else if (report.status == TBE_BAD_ID) {
        tbe_set_error("bad id %" PRId64 " at position %" PRId64 " (feature %" PRId64
                      ", sample %" PRId64 "): %s has rows [0, %" PRId64 ")",
                      report.value, report.position, report.feature, report.sample,
                      label_of(call->layout, report).text, report.valid_max + 1);
    } else if (report.status == TBE_BAD_OFFSETS) {
        tbe_set_error("bad offset %" PRId64 " at position %" PRId64 ": it must be in [%" PRId64
                      ", %" PRId64 "], as offsets ascend from 0 to at most the number of ids",
                      report.value, report.position, report.valid_min, report.valid_max);
    }
    return report.status;
}

tbe_status tbe_refuse(const tbe_call *call, tbe_status status) {
    return deliver(call, tbe_failure_report(status));
}

tbe_status tbe_conclude(const tbe_call *call, tbe_report report) {
    /* Kernels keep a record on the GPU. Keeping it here too lets one program serve both devices. */
    tbe_fault_record *record = call->record;
    if (record && call->layout->backend->device == TBE_DEVICE_CPU) {
        record->skipped_ids += (unsigned long long)report.skipped_ids;
        if (tbe_is_bad_input(&report) && !record->is_claimed) {
            record->is_claimed = 1;
            record->fault = report;
        } else if (report.status == TBE_NOT_FINITE && !record->has_not_finite) {
            record->has_not_finite = 1;
            record->not_finite_table = report.table;
            record->not_finite_row = report.value;
        }
    }
    return deliver(call, report);
}

static tbe_status take_record(const tbe_call *call, tbe_fault_record *taken) {
    static const tbe_fault_record empty;
    const tbe_backend *backend = call->layout->backend;
    TBE_TRY(tbe_check_pointer(call->record, "context.fault_record.data"));
    TBE_TRY(backend->copy(call, taken, call->record, sizeof *taken));
    if (!tbe_record_is_empty(taken)) {
        TBE_TRY(backend->copy(call, call->record, &empty, sizeof empty));
    }
    if (!tbe_record_is_sound(taken)) {
        return TBE_INVALID(
            "context.fault_record was not zero at first, and may have missed a fault");
    }
    return TBE_OK;
}

tbe_status tbe_read_faults(const tbe_layout *layout, const tbe_context *context) {
    tbe_call call;
    tbe_fault_record taken;
    tbe_status status = tbe_read_context(layout, context, &call);
    status = status != TBE_OK ? status : take_record(&call, &taken);
    return status != TBE_OK ? tbe_refuse(&call, status) : deliver(&call, tbe_record_report(&taken));
}
