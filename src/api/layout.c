/* Turns a caller's spec into offset tables, and answers questions about them. */
#include <stdlib.h>

#include "api/arguments.h"
#include "api/devices.h"
#include "api/elements.h"
#include "api/table_names.h"
#include "core/formats.h"
#include "core/layout.h"

static tbe_status read_table(const tbe_table *tables, int64_t index, tbe_table *table) {
    TBE_TRY(TBE_READ_ELEMENT(table, tables, index, byte_offset, "table"));
    if (table->flags & ~(uint32_t)(TBE_HAS_PADDING_ID | TBE_HAS_BYTE_OFFSET | TBE_HAS_DTYPE)) {
        return TBE_FAIL(TBE_UNSUPPORTED, "flags 0x%" PRIx32 " has an unknown bit", table->flags);
    }
    if (table->padding_id != 0 && !(table->flags & TBE_HAS_PADDING_ID)) {
        return TBE_INVALID("padding_id is set, and flags lacks TBE_HAS_PADDING_ID");
    }
    if (table->byte_offset != 0 && !(table->flags & TBE_HAS_BYTE_OFFSET)) {
        return TBE_INVALID("byte_offset is set, and flags lacks TBE_HAS_BYTE_OFFSET");
    }
    if (table->dtype != 0 && !(table->flags & TBE_HAS_DTYPE)) {
        return TBE_INVALID("dtype is set, and flags lacks TBE_HAS_DTYPE");
    }
    TBE_TRY(tbe_check_dtype(table->dtype, "the table"));
    TBE_TRY(tbe_check_reserved(table->reserved, "table"));
    TBE_TRY(tbe_check_count(table->rows, 0, TBE_MAX_BYTES, "rows"));
    TBE_TRY(tbe_check_count(table->width, 1, TBE_MAX_WIDTH, "width"));
    return tbe_check_count(table->byte_offset, 0, TBE_MAX_BYTES, "byte_offset");
}

static tbe_status read_feature(const tbe_layout_spec *spec, int64_t index, tbe_feature *feature) {
    if (!spec->features) {
        *feature = (tbe_feature){sizeof(tbe_feature), TBE_POOL_SUM, index};
        return TBE_OK;
    }
    TBE_TRY(TBE_READ_ELEMENT(feature, spec->features, index, table, "feature"));
    if (feature->pooling < TBE_POOL_SUM || feature->pooling > TBE_POOL_MAX) {
        return TBE_INVALID("pooling is %" PRId32
                           "; use TBE_POOL_SUM, TBE_POOL_MEAN, TBE_POOL_MAX or TBE_POOL_NONE",
                           feature->pooling);
    }
    return tbe_check_index(feature->table, spec->num_tables, "table");
}

/* Totals the tables' sizes, and fills layout->tables if it exists yet. */
static tbe_status place_tables(const tbe_layout_spec *spec, tbe_layout *layout) {
    int64_t end = 0;
    layout->weights_bytes = 0;
    layout->gradient_elements = 0;
    layout->trained_rows = 0;
    for (int64_t t = 0; t < spec->num_tables; t++) {
        tbe_table table;
        TBE_TRY_IN(read_table(spec->tables, t, &table), "tables[%" PRId64 "]", t);
        const tbe_dtype dtype = table.flags & TBE_HAS_DTYPE ? table.dtype : spec->dtype;
        tbe_table_desc desc = tbe_plain_table(table.rows, table.width, dtype);
        desc.byte_offset = table.flags & TBE_HAS_BYTE_OFFSET ? table.byte_offset : end;
        desc.gradient_offset = layout->gradient_elements;
        desc.first_row = layout->trained_rows;
        desc.has_padding = table.flags & TBE_HAS_PADDING_ID;
        desc.padding_id = desc.has_padding ? table.padding_id : -1;
        end = tbe_checked_size(desc.rows, desc.row_bytes, desc.byte_offset);
        layout->gradient_elements =
            tbe_checked_size(desc.trained_rows, desc.width, desc.gradient_offset);
        if (end < 0 || tbe_checked_size(layout->gradient_elements, sizeof(float), 0) < 0) {
            return TBE_FAIL(TBE_TOO_LARGE,
                            "tables[%" PRId64 "]: the weights or their FP32 gradient would pass "
                            "the limit of %" PRId64 " bytes",
                            t, TBE_MAX_BYTES);
        }
        layout->weights_bytes = tbe_max(layout->weights_bytes, end);
        layout->trained_rows += desc.trained_rows;
        layout->formats |= 1U << dtype;
        layout->widest = tbe_max(layout->widest, desc.width);
        if (layout->tables) {
            layout->tables[t] = desc;
        }
    }
    return TBE_OK;
}

static tbe_status place_feature(const tbe_layout_spec *spec, int64_t index, tbe_layout *layout) {
    tbe_feature feature;
    TBE_TRY(read_feature(spec, index, &feature));
    const int64_t width = layout->tables[feature.table].width;
    const bool is_pooled = feature.pooling != TBE_POOL_NONE;
    if (index > 0 && is_pooled != layout->is_pooled) {
        return TBE_INVALID("TBE_POOL_NONE cannot be mixed with sum, mean or max");
    }
    if (index > 0 && !is_pooled && width != layout->output_width) {
        return TBE_INVALID("TBE_POOL_NONE needs one width, and this feature has %" PRId64
                           " where the first has %" PRId64,
                           width, layout->output_width);
    }
    const int64_t column = is_pooled ? layout->output_width : 0;
    layout->features[index] = (tbe_feature_desc){feature.table, column, feature.pooling};
    layout->output_width = column + width;
    layout->is_pooled = is_pooled;
    layout->has_mean |= feature.pooling == TBE_POOL_MEAN;
    layout->has_max |= feature.pooling == TBE_POOL_MAX;
    if (feature.pooling == TBE_POOL_MAX && !tbe_is_quantised(layout->tables[feature.table].dtype)) {
        layout->widest_max = tbe_max(layout->widest_max, layout->tables[feature.table].width);
    }
    return TBE_OK;
}

typedef struct byte_range {
    int64_t begin;
    int64_t end;
    int64_t table;
} byte_range;

static int compare_ranges(const void *left, const void *right) {
    const int64_t a = ((const byte_range *)left)->begin;
    const int64_t b = ((const byte_range *)right)->begin;
    return (a > b) - (a < b);
}

static tbe_status out_of_memory(int64_t num_tables) {
    return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory for a layout of %" PRId64 " tables",
                    num_tables);
}

static tbe_status check_tables_apart(const tbe_layout *layout) {
    byte_range *ranges = calloc((size_t)layout->num_tables, sizeof *ranges);
    if (!ranges) {
        return out_of_memory(layout->num_tables);
    }
    size_t count = 0;
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_table_desc *table = &layout->tables[t];
        if (table->rows > 0) {
            ranges[count++] = (byte_range){table->byte_offset, tbe_row_byte(table, table->rows), t};
        }
    }
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    tbe_status status = TBE_OK;
    for (size_t i = 1; i < count && status == TBE_OK; i++) {
        if (ranges[i].begin < ranges[i - 1].end) {
            status = TBE_INVALID("%s and %s overlap at byte %" PRId64,
                                 tbe_label_table(layout->table_names, ranges[i - 1].table).text,
                                 tbe_label_table(layout->table_names, ranges[i].table).text,
                                 ranges[i].begin);
        }
    }
    free(ranges);
    return status;
}

static tbe_status fill_layout(const tbe_layout_spec *spec, tbe_layout *layout) {
    layout->tables = calloc((size_t)layout->num_tables, sizeof *layout->tables);
    layout->features = calloc((size_t)layout->num_features, sizeof *layout->features);
    if (spec->table_names) {
        layout->table_names = tbe_copy_names(spec->table_names, layout->num_tables);
    }
    if (!layout->tables || !layout->features || (spec->table_names && !layout->table_names)) {
        return out_of_memory(layout->num_tables);
    }
    TBE_TRY(place_tables(spec, layout));
    for (int64_t f = 0; f < layout->num_features; f++) {
        TBE_TRY_IN(place_feature(spec, f, layout), "features[%" PRId64 "]", f);
    }
    TBE_TRY(check_tables_apart(layout));
    return layout->backend->attach ? layout->backend->attach(layout) : TBE_OK;
}

static tbe_status check_device(const tbe_layout_spec *spec) {
    if (spec->device < TBE_DEVICE_CPU || spec->device > TBE_DEVICE_AUTO) {
        return TBE_INVALID("spec.device is %" PRId32
                           "; use TBE_DEVICE_CPU, TBE_DEVICE_CUDA or TBE_DEVICE_AUTO",
                           spec->device);
    }
    if (spec->device == TBE_DEVICE_CPU && spec->device_index != 0) {
        return TBE_INVALID("spec.device_index is set, and spec.device is TBE_DEVICE_CPU");
    }
    return tbe_check_count(spec->device_index, 0, INT32_MAX, "spec.device_index");
}

static tbe_status read_spec(const tbe_layout_spec *source, tbe_layout_spec *spec) {
    TBE_TRY(TBE_READ_STRUCT(spec, source, device_index, "spec"));
    TBE_TRY(check_device(spec));
    TBE_TRY(tbe_check_dtype(spec->dtype, "spec"));
    TBE_TRY(tbe_check_count(spec->num_tables, 1, TBE_MAX_TABLES, "spec.num_tables"));
    TBE_TRY(tbe_check_pointer(spec->tables, "spec.tables"));
    if (spec->table_names) {
        TBE_TRY(tbe_check_strings(spec->table_names, spec->num_tables, "spec.table_names"));
    }
    if (!spec->features && spec->num_features == 0) {
        spec->num_features = spec->num_tables;
        return TBE_OK;
    }
    TBE_TRY(tbe_check_pointer(spec->features, "spec.features"));
    return tbe_check_count(spec->num_features, 1, TBE_MAX_FEATURES, "spec.num_features");
}

tbe_status tbe_layout_create(const tbe_layout_spec *spec, tbe_layout **layout) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    *layout = NULL;
    tbe_layout_spec checked;
    TBE_TRY(read_spec(spec, &checked));
    tbe_layout draft = {.num_tables = checked.num_tables, .num_features = checked.num_features};
    /* A dry run, so that sizes past a limit are refused before anything is allocated. */
    TBE_TRY(place_tables(&checked, &draft));
    TBE_TRY(tbe_choose_backend(&checked, &draft));

    tbe_layout *created = calloc(1, sizeof *created);
    if (!created) {
        return out_of_memory(draft.num_tables);
    }
    *created = draft;
    const tbe_status status = fill_layout(&checked, created);
    if (status != TBE_OK) {
        tbe_layout_destroy(created);
        return status;
    }
    *layout = created;
    return TBE_OK;
}

void tbe_layout_destroy(tbe_layout *layout) {
    if (layout) {
        if (layout->resident) {
            layout->backend->detach(layout);
        }
        free(layout->tables);
        free(layout->features);
        free(layout->table_names);
        free(layout);
    }
}

const char *tbe_backend_name(const tbe_layout *layout) {
    return layout ? layout->backend->name : "";
}

tbe_device tbe_layout_device(const tbe_layout *layout) {
    return layout ? layout->backend->device : TBE_DEVICE_CPU;
}

const char *tbe_fallback_reason(const tbe_layout *layout) {
    return layout ? layout->fallback_reason : "";
}

int64_t tbe_output_width(const tbe_layout *layout) { return layout ? layout->output_width : 0; }

tbe_status tbe_row_bytes(tbe_dtype dtype, int64_t width, size_t *bytes) {
    TBE_TRY(tbe_check_dtype(dtype, "the row"));
    TBE_TRY(tbe_check_count(width, 1, TBE_MAX_WIDTH, "width"));
    TBE_TRY(tbe_check_pointer(bytes, "bytes"));
    *bytes = (size_t)tbe_row_size(width, dtype);
    return TBE_OK;
}

tbe_status tbe_describe_table(const tbe_layout *layout, int64_t index, tbe_table *table) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_index(index, layout->num_tables, "index"));
    TBE_TRY(tbe_check_struct_size(table, TBE_SIZE_THROUGH(tbe_table, reserved), "table"));
    const tbe_table_desc *desc = &layout->tables[index];
    const tbe_table described = {.flags = TBE_HAS_BYTE_OFFSET | TBE_HAS_DTYPE |
                                          (desc->has_padding ? TBE_HAS_PADDING_ID : 0),
                                 .rows = desc->rows,
                                 .width = desc->width,
                                 .padding_id = desc->has_padding ? desc->padding_id : 0,
                                 .byte_offset = desc->byte_offset,
                                 .dtype = desc->dtype};
    tbe_write_struct(table, &described, sizeof described);
    return TBE_OK;
}

tbe_status tbe_locate_table(const tbe_layout *layout, int64_t table, int64_t *weights_byte,
                            int64_t *gradient_element) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_index(table, layout->num_tables, "table"));
    if (weights_byte) {
        *weights_byte = layout->tables[table].byte_offset;
    }
    if (gradient_element) {
        *gradient_element = layout->tables[table].gradient_offset;
    }
    return TBE_OK;
}

tbe_status tbe_locate_feature(const tbe_layout *layout, int64_t feature, int64_t *column) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_index(feature, layout->num_features, "feature"));
    TBE_TRY(tbe_check_pointer(column, "column"));
    *column = layout->features[feature].column;
    return TBE_OK;
}
