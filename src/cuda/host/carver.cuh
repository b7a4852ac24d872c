/* Hands out aligned arrays from a caller's workspace. With none, it only adds up their sizes. */
#ifndef TBE_CUDA_HOST_CARVER_CUH
#define TBE_CUDA_HOST_CARVER_CUH

#include "cuda/core.cuh"

namespace tbe_cuda {

class carver {
  public:
    carver() = default;
    explicit carver(tbe_buffer workspace)
        : start_(static_cast<char *>(workspace.data) +
                 (0 - reinterpret_cast<uintptr_t>(workspace.data)) % alignment) {}

    template <class Element> Element *take(int64_t count) {
        char *array = start_ && count > 0 ? start_ + bytes_ : nullptr;
        bytes_ +=
            tbe_ceil_div(count * static_cast<int64_t>(sizeof(Element)), alignment) * alignment;
        return reinterpret_cast<Element *>(array);
    }

    int64_t taken_bytes() const { return bytes_; }

    /* Of a workspace that may start anywhere. */
    int64_t needed_bytes() const { return bytes_ + alignment - 1; }

  private:
    static constexpr int64_t alignment = 256;

    char *start_ = nullptr;
    int64_t bytes_ = 0;
};

} // namespace tbe_cuda

#endif
