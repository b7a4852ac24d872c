/* A stack to switch to. ThreadSanitizer sees each fiber as a thread, and a switch as no ordering.
 */
#ifndef TESTS_EMULATOR_FIBER_H
#define TESTS_EMULATOR_FIBER_H

#include <cstddef>

namespace emulator {

struct fiber {
    void *stack_pointer; /* while it is not running */
    const void *stack;
    size_t stack_bytes;
    void *race_identity;
};

/* `entry`, the same for all, runs at the first switch and never returns. A fiber is never freed. */
fiber make_fiber(void (*entry)());
fiber calling_thread();
void switch_fiber(fiber &from, fiber &to);

/* What came before a release happens before what follows a later acquire of the same token. */
void release(char &token);
void acquire(char &token);

} // namespace emulator

#endif
