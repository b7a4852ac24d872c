/* The API's calls that turn an open file and a spec into a layout and its weights. */
#include <sys/mman.h>
#include <unistd.h>

#include "api/arguments.h"
#include "api/buffers.h"
#include "api/context.h"
#include "core/layout.h"
#include "io/filler.h"
#include "io/packed.h"
#include "io/spec.h"
#include "io/stream.h"

typedef enum way { MAP, MAP_WRITABLE, READ } way;

/* The pages of a shard that hold its tables, and their place in the mapping of all shards. */
typedef struct extent {
    int64_t begin;
    int64_t end;
    int64_t place;
} extent;

static extent *extent_of(const tbe_file *file, extent *extents, const tbe_tensor *tensor) {
    return &extents[tensor->shard - file->checkpoint.shards];
}

/* Returns the mapping's size. */
static int64_t place_extents(const tbe_file *file, extent *extents) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    for (int64_t t = 0; t < file->spec.num_tables; t++) {
        const tbe_tensor *tensor = tbe_file_tensor(file, t);
        extent *e = extent_of(file, extents, tensor);
        if (tensor->rows > 0) {
            const int64_t begin = tensor->begin / page * page;
            e->begin = e->end == 0 ? begin : tbe_min(e->begin, begin);
            e->end = tbe_max(e->end, tensor->end);
        }
    }
    int64_t size = 0;
    for (extent *e = extents; e < extents + file->checkpoint.num_shards; e++) {
        e->place = size;
        size = tbe_checked_size(tbe_ceil_div(e->end - e->begin, page), page, size);
    }
    return size;
}

/* A private mapping shares the file's pages too, until one is written. Few are, so no memory is set
 * aside for them all. */
static tbe_status map_shard(const tbe_shard *shard, const extent *e, bool is_private,
                            char *mapping) {
    struct stat about;
    if (fstat(shard->descriptor, &about) == 0 && about.st_size < e->end) {
        return TBE_DAMAGED("it was truncated after it was opened");
    }
    const int protection = is_private ? PROT_READ | PROT_WRITE : PROT_READ;
    const int sharing = is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
    return mmap(mapping + e->place, (size_t)(e->end - e->begin), protection, sharing | MAP_FIXED,
                shard->descriptor, e->begin) == MAP_FAILED
               ? tbe_system_failure("map it")
               : TBE_OK;
}

/* The weights start at the lowest table, so tables that lie packed in the file get the very
 * layout that their spec gives. A table of no rows follows the one before it. In a mix it may
 * follow a filler too, which never leaves that table's last page. */
static void place_tables(const tbe_file *file, extent *extents, tbe_layout *layout,
                         tbe_buffer *weights) {
    int64_t lowest = INT64_MAX;
    bool is_mixed = false;
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_tensor *tensor = tbe_file_tensor(file, t);
        const extent *e = extent_of(file, extents, tensor);
        layout->tables[t].byte_offset = e->place + tensor->begin - e->begin;
        lowest = tensor->rows > 0 ? tbe_min(lowest, layout->tables[t].byte_offset) : lowest;
        is_mixed |= layout->tables[t].dtype != layout->tables[0].dtype;
    }
    layout->weights_bytes = 0;
    int64_t end = 0;
    for (tbe_table_desc *t = layout->tables; t < layout->tables + layout->num_tables; t++) {
        const int64_t filler = is_mixed && end > 0 ? tbe_filler_bytes(lowest + end, t->dtype) : 0;
        t->byte_offset = t->rows > 0 ? t->byte_offset - lowest : end + filler;
        end = tbe_row_byte(t, t->rows);
        layout->weights_bytes = tbe_max(layout->weights_bytes, end);
    }
    if (weights->data) {
        weights->data = (char *)weights->data + lowest;
        weights->bytes = (size_t)layout->weights_bytes;
    }
}

static tbe_status apply_changes(const tbe_file *file, const tbe_layout *layout, char *weights) {
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_tensor *tensor = tbe_file_tensor(file, t);
        tbe_patcher patcher;
        TBE_TRY(tbe_begin_patching(tensor, file->chosen.records[t].changes, &patcher));
        if (tensor->rows > 0) {
            TBE_TRY(tbe_patch(&patcher, weights + layout->tables[t].byte_offset,
                              tbe_tensor_bytes(tensor)));
        }
    }
    return TBE_OK;
}

/* Shards go side by side into one reserved range, which makes them one buffer. */
static tbe_status map_extents(way how, const tbe_file *file, extent *extents, tbe_layout *layout,
                              tbe_buffer *weights) {
    const size_t size = (size_t)place_extents(file, extents);
    char *mapping = NULL;
    if (size != 0) {
        mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED) {
            return tbe_no_memory();
        }
        if (!tbe_adopt_mapping(mapping, size, how == MAP ? TBE_READ : TBE_WRITE, weights)) {
            (void)munmap(mapping, size);
            return tbe_no_memory();
        }
    }
    const bool is_private = how == MAP_WRITABLE || file->base_path;
    for (int64_t s = 0; s < file->checkpoint.num_shards; s++) {
        if (extents[s].end > 0) {
            TBE_TRY(map_shard(&file->checkpoint.shards[s], &extents[s], is_private, mapping));
        }
    }
    place_tables(file, extents, layout, weights);
    TBE_TRY(file->base_path ? apply_changes(file, layout, weights->data) : TBE_OK);
    return how == MAP && is_private && mapping && mprotect(mapping, size, PROT_READ) != 0
               ? tbe_system_failure("map it")
               : TBE_OK;
}

static tbe_status map_tables(way how, const tbe_file *file, tbe_layout *layout,
                             tbe_buffer *weights) {
    for (int64_t t = 0; t < layout->num_tables; t++) {
        const tbe_dtype own = file->spec.tables[t].dtype;
        if (tbe_needs_repacking(file, t)) {
            return TBE_FAIL(
                TBE_UNSUPPORTED,
                "table \"%s\" has TorchRec's rows, which cannot be mapped; load or convert it",
                tbe_show(file->names[t]).text);
        }
        if (own != layout->tables[t].dtype) {
            return TBE_INVALID("table \"%s\" is %s, and cannot be mapped as %s; load or convert it",
                               tbe_show(file->names[t]).text, tbe_dtype_name(own),
                               tbe_dtype_name(layout->tables[t].dtype));
        }
    }
    extent *extents = calloc((size_t)file->checkpoint.num_shards, sizeof *extents);
    const tbe_status status =
        extents ? map_extents(how, file, extents, layout, weights) : tbe_no_memory();
    free(extents);
    return status;
}

static tbe_status read_tables(const tbe_file *file, const tbe_layout *layout, tbe_buffer *weights,
                              const tbe_context *context) {
    tbe_call call;
    TBE_TRY(tbe_read_context(layout, context, &call));
    TBE_TRY(tbe_buffer_alloc(layout, tbe_weights_bytes(layout), weights));
    const tbe_stream stream = {
        .source = {layout, *weights, context, file, .threads = call.threads}};
    return tbe_stream_tables(&stream, &(tbe_progress){.options = &stream.options});
}

static tbe_status make_both(way how, const tbe_file *file, const tbe_layout_spec *spec,
                            tbe_layout **layout, tbe_buffer *weights, const tbe_context *context) {
    tbe_layout_spec checked;
    TBE_TRY(tbe_read_file_spec(file, spec, &checked));
    if (how != READ && checked.device != TBE_DEVICE_CPU) {
        return TBE_INVALID("a mapping is for TBE_DEVICE_CPU; load the tables for another device");
    }
    TBE_TRY(tbe_make_file_layout(file, checked, layout));
    return how != READ ? map_tables(how, file, *layout, weights)
                       : read_tables(file, *layout, weights, context);
}

static tbe_status load(way how, const tbe_file *file, const tbe_layout_spec *spec,
                       tbe_layout **layout, tbe_buffer *weights, const tbe_context *context) {
    TBE_TRY(tbe_check_pointer(layout, "layout"));
    TBE_TRY(tbe_check_pointer(weights, "weights"));
    *layout = NULL;
    *weights = (tbe_buffer){0};
    TBE_TRY(tbe_check_pointer(file, "file"));
    const tbe_status status = make_both(how, file, spec, layout, weights, context);
    if (status != TBE_OK) {
        tbe_buffer_free(weights);
        tbe_layout_destroy(*layout);
        *layout = NULL;
    }
    return tbe_about_file(status, file->path);
}

tbe_status tbe_file_map(const tbe_file *file, const tbe_layout_spec *spec, tbe_layout **layout,
                        tbe_buffer *weights) {
    return load(MAP, file, spec, layout, weights, NULL);
}

tbe_status tbe_file_map_writable(const tbe_file *file, const tbe_layout_spec *spec,
                                 tbe_layout **layout, tbe_buffer *weights) {
    return load(MAP_WRITABLE, file, spec, layout, weights, NULL);
}

tbe_status tbe_file_load(const tbe_file *file, const tbe_layout_spec *spec, tbe_layout **layout,
                         tbe_buffer *weights, const tbe_context *context) {
    return load(READ, file, spec, layout, weights, context);
}
