/* The sanitizers' hooks. Weak, so each is null in a program without its sanitizer. */
#ifndef TESTS_EMULATOR_SANITIZERS_H
#define TESTS_EMULATOR_SANITIZERS_H

#include <cstddef>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizers' names */
extern "C" {
[[gnu::weak]] void __asan_poison_memory_region(const volatile void *start, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);
[[gnu::weak]] void __sanitizer_start_switch_fiber(void **fake_stack, const void *bottom,
                                                  size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void *fake_stack, const void **old_bottom,
                                                   size_t *old_bytes);
[[gnu::weak]] void *__tsan_get_current_fiber();
[[gnu::weak]] void *__tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void *fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void *token);
[[gnu::weak]] void __tsan_release(void *token);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#endif
