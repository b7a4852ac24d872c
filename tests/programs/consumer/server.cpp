// The API from C++11, over weights that the program owns.
#include <cstdio>
#include <memory>
#include <tbe/tbe.h>
#include <vector>

template <typename Struct> static Struct sized() {
    Struct value{};
    value.struct_size = sizeof value;
    return value;
}

int main() {
    auto table = sized<tbe_table>();
    table.rows = 3;
    table.width = 2;
    auto spec = sized<tbe_layout_spec>();
    spec.tables = &table;
    spec.num_tables = 1;
    tbe_layout *created = nullptr;
    if (tbe_layout_create(&spec, &created) != TBE_OK) {
        return 1;
    }
    const std::unique_ptr<tbe_layout, void (*)(tbe_layout *)> layout(created, tbe_layout_destroy);

    std::vector<float> rows{1, 2, 3, 4, 5, 6};
    const std::vector<int32_t> ids{0, 2};
    const std::vector<int32_t> offsets{0, 2};
    auto batch = sized<tbe_batch>();
    batch.ids32 = ids.data();
    batch.num_ids = 2;
    batch.offsets32 = offsets.data();
    batch.num_offsets = 2;
    float pooled[2];
    auto output = sized<tbe_matrix>();
    output.data = pooled;
    output.bytes = sizeof pooled;
    const tbe_buffer weights{rows.data(), rows.size() * sizeof(float), nullptr};
    if (tbe_forward(layout.get(), weights, &batch, &output, nullptr) != TBE_OK) {
        return 1;
    }
    std::printf("%s %g %g\n", tbe_version(), pooled[0], pooled[1]);
}
