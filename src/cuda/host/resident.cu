#include "cuda/host/resident.cuh"

#include <cstdlib>

#include "cuda/device/vectors.cuh"
#include "cuda/host/memory.cuh"
#include "cuda/host/runtime.cuh"
#include "cuda/tuning.cuh"

namespace tbe_cuda {
namespace {

tbe_status out_of_host_memory() {
    return TBE_FAIL(TBE_OUT_OF_MEMORY, "out of memory for a layout's descriptors");
}

template <class Element> tbe_status upload(Element *target, const Element *source, int64_t count) {
    return copy_and_wait(target, source, static_cast<size_t>(count) * sizeof(Element),
                         cudaStreamPerThread);
}

/* Uploads make(0), make(1) and so on, which it calls in that order. */
template <class Element, class Make>
tbe_status upload_each(Element *target, int64_t count, Make make) {
    auto *source = static_cast<Element *>(calloc(static_cast<size_t>(count), sizeof(Element)));
    if (!source) {
        return out_of_host_memory();
    }
    for (int64_t i = 0; i < count; i++) {
        source[i] = make(i);
    }
    const tbe_status status = upload(target, source, count);
    free(source);
    return status;
}

tbe_status upload_by_feature(const tbe_layout &layout, tbe_resident &resident) {
    const auto table_of = [&](int64_t f) { return layout.tables[layout.features[f].table]; };
    TBE_TRY(upload_each(resident.feature_tables, layout.num_features, table_of));
    /* The first of first_lanes stays 0, as it was allocated. */
    return upload_each(resident.first_lanes + 1, layout.num_features, [&](int64_t f) {
        const int64_t lanes = padded_lanes(table_of(f).width, table_of(f).dtype);
        resident.common_lanes = f == 0 || lanes == resident.common_lanes ? lanes : 0;
        resident.widest_trained =
            tbe_max(resident.widest_trained, table_of(f).trained_rows > 0 ? table_of(f).width : 0);
        resident.has_sums |= layout.features[f].pooling != TBE_POOL_MAX;
        return resident.total_lanes += lanes;
    });
}

/* Every element is a multiple of 8 bytes, so the arrays need no gaps. */
tbe_status allocate_arrays(const tbe_layout &layout, tbe_resident &resident) {
    const auto tables = static_cast<size_t>(layout.num_tables);
    const auto features = static_cast<size_t>(layout.num_features);
    resident.memory.device_index = layout.device_index;
    resident.memory.bytes = (tables + features) * sizeof(tbe_table_desc) +
                            features * sizeof(tbe_feature_desc) + (features + 1) * sizeof(int64_t) +
                            spare_records * sizeof(tbe_fault_record);
    TBE_TRY(allocate(&resident.memory));
    resident.tables = static_cast<tbe_table_desc *>(resident.memory.data);
    resident.feature_tables = resident.tables + tables;
    resident.features = reinterpret_cast<tbe_feature_desc *>(resident.feature_tables + features);
    resident.first_lanes = reinterpret_cast<int64_t *>(resident.features + features);
    resident.records = reinterpret_cast<tbe_fault_record *>(resident.first_lanes + features + 1);
    return TBE_OK;
}

} // namespace

tbe_status attach(tbe_layout *layout) {
    const call_scope scope(layout->device_index, "tbe_layout_create");
    TBE_TRY(scope.status());
    layout->resident = static_cast<tbe_resident *>(calloc(1, sizeof(tbe_resident)));
    if (!layout->resident) {
        return out_of_host_memory();
    }
    tbe_resident &resident = *layout->resident;
    pthread_mutex_init(&resident.staging_lock, nullptr);
    for (int i = 0; i < spare_records; i++) {
        pthread_mutex_init(&resident.record_locks[i], nullptr);
    }
    int multiprocessors = 0;
    TBE_TRY(check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount,
                                         layout->device_index),
                  "describe the GPU"));
    resident.filling_threads = static_cast<int64_t>(multiprocessors) * filling_threads;

    TBE_TRY(allocate_arrays(*layout, resident));
    TBE_TRY(upload(resident.tables, layout->tables, layout->num_tables));
    TBE_TRY(upload(resident.features, layout->features, layout->num_features));
    return upload_by_feature(*layout, resident);
}

void detach(tbe_layout *layout) {
    const call_scope scope(layout->device_index, "tbe_layout_destroy");
    tbe_resident *resident = layout->resident;
    if (resident->memory.data) {
        release(&resident->memory); /* which waits for the kernels that may still read it */
    }
    if (resident->staging && cudaFreeHost(resident->staging) != cudaSuccess) {
        (void)cudaGetLastError();
    }
    pthread_mutex_destroy(&resident->staging_lock);
    for (int i = 0; i < spare_records; i++) {
        pthread_mutex_destroy(&resident->record_locks[i]);
    }
    free(resident);
}

tbe_lookup lookup_on_device(const tbe_layout &layout, const tbe_lookup &lookup) {
    tbe_lookup result = lookup;
    result.tables = layout.resident->tables;
    result.features = layout.resident->features;
    result.block_bag_starts = nullptr;
    result.block_output_starts = nullptr;
    result.bag_lengths = nullptr;
    result.feature_id_starts = nullptr;
    return result;
}

borrowed_record::borrowed_record(const tbe_layout &layout) : resident_(*layout.resident) {
    while (index_ < spare_records - 1 &&
           pthread_mutex_trylock(&resident_.record_locks[index_]) != 0) {
        index_++;
    }
    if (index_ == spare_records - 1) {
        pthread_mutex_lock(&resident_.record_locks[index_]);
    }
}

borrowed_record::~borrowed_record() { pthread_mutex_unlock(&resident_.record_locks[index_]); }

} // namespace tbe_cuda
