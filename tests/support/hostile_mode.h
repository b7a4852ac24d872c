/* A floating-point mode as far from IEEE 754's default as the processor allows, traps aside. */
#ifndef TESTS_SUPPORT_HOSTILE_MODE_H
#define TESTS_SUPPORT_HOSTILE_MODE_H

#include <fenv.h>

#include "support/testing.h"

#if defined(__x86_64__)

#include <xmmintrin.h>

static inline void set_processors_own_modes(bool is_on) {
    const unsigned int modes = 0x8040; /* flush to zero, and denormals are zero */
    _mm_setcsr(is_on ? _mm_getcsr() | modes : _mm_getcsr() & ~modes);
}

#elif defined(__aarch64__)

static inline void set_processors_own_modes(bool is_on) {
    /* FP16 without infinities, one NaN for all, and flush to zero in FP32 and in FP16. */
    const uint64_t modes = 1U << 26 | 1U << 25 | 1U << 24 | 1U << 19;
    uint64_t control = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(is_on ? control | modes : control & ~modes) : "memory");
}

#else

static inline void set_processors_own_modes(bool is_on) { (void)is_on; }

#endif

static inline void enter_hostile_mode(void) {
    EXPECT(fesetround(FE_UPWARD) == 0);
    set_processors_own_modes(true);
}

/* Expects that the calls in between have left the mode as they found it. */
static inline void leave_hostile_mode(void) {
    volatile float smallest_normal = 0x1p-126F;
    volatile float half = smallest_normal / 2;
    volatile float one = 1;
    volatile float above_one = one + smallest_normal;
    set_processors_own_modes(false);
    EXPECT(fesetenv(FE_DFL_ENV) == 0);
    EXPECT(above_one > 1);
#if defined(__x86_64__) || defined(__aarch64__)
    EXPECT(half == 0);
#else
    (void)half;
#endif
}

#endif
