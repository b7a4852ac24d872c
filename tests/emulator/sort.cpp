/* Takes the place of src/cuda/backward/sort.cu: a stable sort on the host, with CUB's manners. It
 * wrecks the arrays that it may use, and the result's side depends on the number of passes. */
#include "cuda/backward/sort.cuh"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "emulator/runtime.h"

namespace tbe_cuda {

cudaError_t sort_pairs(sort_scratch &scratch, double_buffer &keys, double_buffer &values, int count,
                       int key_bits, cudaStream_t stream) {
    return emulator::runtime_call([&] {
        const auto size = static_cast<size_t>(count);
        const size_t needed = 4096 + size / 4;
        if (key_bits < 1 || key_bits > 32 || (scratch.data && scratch.bytes < needed)) {
            return cudaErrorInvalidValue;
        }
        if (!scratch.data) {
            scratch.bytes = needed;
            return cudaSuccess;
        }
        const unsigned *old_keys = keys.current;
        const unsigned *old_values = values.current;
        if ((key_bits + 7) / 8 % 2 == 1) {
            std::swap(keys.current, keys.spare);
            std::swap(values.current, values.spare);
        }
        return emulator::queue(stream, [=] {
            std::vector<std::pair<unsigned, unsigned>> pairs(size);
            for (size_t i = 0; i < size; i++) {
                pairs[i] = {old_keys[i], old_values[i]};
            }
            const unsigned mask = ~0U >> (32 - key_bits);
            std::stable_sort(pairs.begin(), pairs.end(),
                             [&](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
            for (size_t i = 0; i < size; i++) {
                keys.current[i] = pairs[i].first;
                values.current[i] = pairs[i].second;
                keys.spare[i] = values.spare[i] = ~0U;
            }
            memset(scratch.data, 0xFF, needed);
        });
    });
}

} // namespace tbe_cuda
