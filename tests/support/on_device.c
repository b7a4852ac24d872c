#include "support/on_device.h"

tbe_buffer copy_to_device(const tbe_layout *layout, const void *data, size_t bytes) {
    const tbe_buffer buffer = open_buffer(layout, bytes);
    EXPECT_OK(tbe_buffer_write(layout, buffer, 0, data, bytes, NULL));
    return buffer;
}

fixture *move_to_device(const fixture *host, tbe_layout *layout) {
    fixture *f = clone_fixture(host);
    use_layout(f, layout);
    const size_t ids = (size_t)host->batch.num_ids;
    f->weights = copy_to_device(layout, f->weights.data, f->weights.bytes);
    f->batch.ids64 = open_buffer(layout, ids * 8).data;
    f->batch.offsets64 = open_buffer(layout, (size_t)f->batch.num_offsets * 8).data;
    f->batch.sample_weights = f->batch.sample_weights ? open_buffer(layout, ids * 4).data : NULL;
    f->output.data = copy_to_device(layout, f->output.data, f->output.bytes).data;
    f->upstream.data = copy_to_device(layout, f->upstream.data, f->upstream.bytes).data;
    f->gradients.tables = copy_to_device(layout, f->old_gradient, f->gradients.tables.bytes);
    f->gradients.sample_weights = open_buffer(layout, ids * 4).data;
    f->context.workspace = open_buffer(layout, f->context.workspace.bytes);
    f->context.fault_record = open_buffer(layout, TBE_FAULT_RECORD_BYTES);
    replace_batch(f, host);
    return f;
}

static void put(const fixture *f, const void *target, const void *source, size_t bytes) {
    EXPECT_OK(tbe_buffer_write(f->layout, (tbe_buffer){(void *)target, bytes, NULL}, 0, source,
                               bytes, &f->context));
}

static void get(const fixture *f, void *target, const void *source, size_t bytes) {
    EXPECT_OK(tbe_buffer_read(f->layout, tbe_buffer_read_only(source, bytes), 0, target, bytes,
                              &f->context));
}

void replace_batch(const fixture *device, const fixture *host) {
    const tbe_batch *to = &device->batch;
    const tbe_batch *from = &host->batch;
    EXPECT(to->num_ids == from->num_ids && to->num_offsets == from->num_offsets);
    put(device, to->ids64, from->ids64, (size_t)to->num_ids * 8);
    put(device, to->offsets64, from->offsets64, (size_t)to->num_offsets * 8);
    put(device, to->sample_weights, from->sample_weights,
        to->sample_weights ? (size_t)to->num_ids * 4 : 0);
}

fixture *fetch_results(const fixture *device, const fixture *host) {
    fixture *f = clone_fixture(host);
    get(device, f->output.data, device->output.data, f->output.bytes);
    get(device, f->gradients.tables.data, device->gradients.tables.data, f->gradients.tables.bytes);
    get(device, f->gradients.sample_weights, device->gradients.sample_weights,
        (size_t)f->batch.num_ids * 4);
    return f;
}

tbe_status read_faults(const fixture *f) { return tbe_read_faults(f->layout, &f->context); }
