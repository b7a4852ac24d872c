/* Forced into each .cu file, so that a host compiler takes it unchanged. It has what the kernels
 * use of CUDA C++ and no more: a kernel that needs another built-in fails to compile until it is
 * here. */
#ifndef TESTS_EMULATOR_PRELUDE_H
#define TESTS_EMULATOR_PRELUDE_H

#include <cstdint>
#include <cstring>
#include <functional>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): CUDA's own names */

#define __shared__ static /* blocks run one at a time */
#define __launch_bounds__(...)
#include <cuda_runtime.h>

#include "emulator/block.h"

inline const uint3 &threadIdx = emulator::current.thread;
inline const uint3 &blockIdx = emulator::current.block;
inline const uint3 &gridDim = emulator::current.grid_size;

namespace emulator {

cudaError_t queue_kernel(const cudaLaunchConfig_t &config, const void *parameters, size_t bytes,
                         std::function<void()> thread_body);

template <class Job>
cudaError_t launch(const cudaLaunchConfig_t *config, void (*kernel)(Job), Job job) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&job); /* stale bytes could pass for a host pointer */
#endif
    return queue_kernel(*config, &job, sizeof job, [kernel, job] { kernel(job); });
}

template <class To, class From> To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    std::memcpy(&result, &value, sizeof result);
    return result;
}

/* Relaxed, as on a GPU: an atomic orders nothing else. */
template <class Integer, class Better>
Integer keep_best(Integer *target, Integer value, Better is_better) {
    static_assert(std::is_integral_v<Integer>);
    const Integer old = __atomic_load_n(target, __ATOMIC_RELAXED);
    __atomic_store_n(target, is_better(value, old) ? value : old, __ATOMIC_RELAXED);
    return old;
}

} // namespace emulator

#define cudaLaunchKernelEx emulator::launch

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return emulator::meet_block(vote != 0, line);
}
inline void __syncthreads(int line = __builtin_LINE()) { emulator::meet_block(false, line); }

template <class Value> Value __shfl_sync(unsigned mask, Value value, int source) {
    using bits = std::conditional_t<sizeof(Value) == 8, uint64_t, uint32_t>;
    return emulator::bit_cast<Value>(static_cast<bits>(
        emulator::shuffle(mask, emulator::bit_cast<bits>(value), static_cast<unsigned>(source))));
}

template <class Value> Value __shfl_xor_sync(unsigned mask, Value value, int apart) {
    return __shfl_sync(mask, value, static_cast<int>(threadIdx.x % emulator::warp_lanes) ^ apart);
}

/* For integers alone: a floating-point atomic would make results depend on timing. */
template <class Integer> Integer atomicAdd(Integer *target, Integer value) {
    return __atomic_fetch_add(target, value, __ATOMIC_RELAXED);
}
template <class Integer> Integer atomicOr(Integer *target, Integer value) {
    return __atomic_fetch_or(target, value, __ATOMIC_RELAXED);
}
template <class Integer> Integer atomicExch(Integer *target, Integer value) {
    return emulator::keep_best(target, value, [](Integer, Integer) { return true; });
}
template <class Integer> Integer atomicMin(Integer *target, Integer value) {
    return emulator::keep_best(target, value, std::less<Integer>());
}
template <class Integer> Integer atomicMax(Integer *target, Integer value) {
    return emulator::keep_best(target, value, std::greater<Integer>());
}

#define __builtin_assume(condition) /* a hint to nvcc alone */

inline int min(int a, int b) { return a < b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline float __uint_as_float(unsigned bits) { return emulator::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return emulator::bit_cast<unsigned>(value); }

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return static_cast<unsigned>((uint64_t{high} << 32 | low) << (shift % 32) >> 32);
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return static_cast<unsigned>((uint64_t{high} << 32 | low) >> min(shift, 32U));
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#endif
