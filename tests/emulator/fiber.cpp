/* For x86-64. swapcontext would do, but for its system call at each of many millions of switches.
 */
#include "emulator/fiber.h"

#include <sys/mman.h>

#include "emulator/block.h"
#include "emulator/sanitizers.h"

/* Pushes the six registers that a callee must keep, swaps stacks, and pops the other's. */
extern "C" void emulator_swap_stacks(void **save, void *resume);
asm(R"(
    .pushsection .text
    .type emulator_swap_stacks, @function
emulator_swap_stacks:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret
    .popsection
)");

namespace emulator {
namespace {

constexpr size_t stack_bytes = 256 << 10;
constexpr size_t guard_bytes = 4096;
constexpr int kept_registers = 6;
constexpr unsigned without_ordering = 1;

fiber *leaving;
void (*entry_of_fibers)();

void arrive(void *fake_stack) {
    if (__sanitizer_finish_switch_fiber) {
        __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
    }
}

void begin() {
    arrive(nullptr);
    entry_of_fibers();
}

} // namespace

fiber make_fiber(void (*entry)()) {
    void *stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, guard_bytes, PROT_NONE) != 0) {
        fail("no memory for a thread's stack");
    }
    entry_of_fibers = entry;
    /* As if it had been switched away from, with `begin` to return to and a call's alignment. */
    void **return_address = reinterpret_cast<void **>(static_cast<char *>(stack) + stack_bytes) - 2;
    *return_address = reinterpret_cast<void *>(begin);
    return {return_address - kept_registers, stack, stack_bytes,
            __tsan_create_fiber ? __tsan_create_fiber(0) : nullptr};
}

fiber calling_thread() {
    return {nullptr, nullptr, 0, __tsan_get_current_fiber ? __tsan_get_current_fiber() : nullptr};
}

void switch_fiber(fiber &from, fiber &to) {
    void *fake_stack = nullptr;
    leaving = &from;
    if (__sanitizer_start_switch_fiber) {
        __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
    }
    if (__tsan_switch_to_fiber) {
        __tsan_switch_to_fiber(to.race_identity, without_ordering);
    }
    emulator_swap_stacks(&from.stack_pointer, to.stack_pointer);
    arrive(fake_stack);
}

void release(char &token) {
    if (__tsan_release) {
        __tsan_release(&token);
    }
}

void acquire(char &token) {
    if (__tsan_acquire) {
        __tsan_acquire(&token);
    }
}

} // namespace emulator
