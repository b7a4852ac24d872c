/* Puts a thread in IEEE 754's default mode (round to nearest, subnormals kept, no traps) and back.
 * Compilers don't order arithmetic against the switch, so do it in a function called in between. */
#ifndef TBE_CORE_FLOAT_MODE_H
#define TBE_CORE_FLOAT_MODE_H

#include <float.h>

#if FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)
#error "results are defined in strict FP32: build without excess precision and without fast-math"
#endif

#if defined(__x86_64__)

/* fegetenv also saves the x87 state, which is unused here and slow to save. */
#include <xmmintrin.h>

typedef unsigned int tbe_float_mode;

static inline tbe_float_mode tbe_float_mode_enter(void) {
    const tbe_float_mode saved = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | (saved & _MM_EXCEPT_MASK));
    return saved;
}

static inline void tbe_float_mode_leave(tbe_float_mode saved) { _mm_setcsr(saved); }

#elif defined(__aarch64__)

/* fesetenv leaves the bits of FPCR that C does not know. One of them makes the processor's FP16
 * conversions use another format, which has no infinities. */
#include <stdint.h>

typedef struct tbe_float_mode {
    uint64_t control;
    uint64_t status;
} tbe_float_mode;

static inline void tbe_set_float_control(uint64_t control) {
    __asm__ volatile("msr fpcr, %0" : : "r"(control) : "memory");
}

/* A write to FPCR can stall the processor, and nearly every caller has the default of 0 there. */
static inline tbe_float_mode tbe_float_mode_enter(void) {
    tbe_float_mode saved;
    __asm__ volatile("mrs %0, fpcr" : "=r"(saved.control));
    __asm__ volatile("mrs %0, fpsr" : "=r"(saved.status) : : "memory");
    if (saved.control != 0) {
        tbe_set_float_control(0);
    }
    return saved;
}

static inline void tbe_float_mode_leave(tbe_float_mode saved) {
    if (saved.control != 0) {
        tbe_set_float_control(saved.control);
    }
    __asm__ volatile("msr fpsr, %0" : : "r"(saved.status) : "memory");
}

#else

#include <fenv.h>

typedef fenv_t tbe_float_mode;

static inline tbe_float_mode tbe_float_mode_enter(void) {
    tbe_float_mode saved;
    (void)fegetenv(&saved);
    (void)fesetenv(FE_DFL_ENV);
    return saved;
}

static inline void tbe_float_mode_leave(tbe_float_mode saved) { (void)fesetenv(&saved); }

#endif

#endif
