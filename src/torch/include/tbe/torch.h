/* libtbe_torch: densetbe's inference operators for a program that has libtorch and no Python.
 *
 * Loading the library registers densetbe::lookup and densetbe::forward, if libtorch is loaded by
 * then. It is not linked to libtorch, and works with 2.10 and later. docs/serving.md has the rest.
 */
#ifndef TBE_TORCH_H
#define TBE_TORCH_H

#if defined(__GNUC__)
#define TBE_TORCH_API __attribute__((visibility("default")))
#else
#define TBE_TORCH_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Both return NULL, or a message that is valid until the thread's next failure. */

/* Registers the operators unless that is done, or says why it cannot. Call it before you load a
 * model: it also keeps a linker from dropping the library as unused. Any thread may call it. */
TBE_TORCH_API const char *tbe_torch_register(void);

/* Why a lookup has failed on this thread since the last call of this function, if one has. */
TBE_TORCH_API const char *tbe_torch_take_error(void);

#ifdef __cplusplus
}

#include <stdexcept>

/* Returns run(), or throws a std::runtime_error that says why one of its lookups failed. An older
 * AOTInductor package replaces an operator's exception with one of its own, or even ignores it. */
template <typename Run> auto tbe_torch_checked(Run run) -> decltype(run()) {
    (void)tbe_torch_take_error();
    const char *message = nullptr;
    try {
        decltype(run()) result = run();
        message = tbe_torch_take_error();
        if (!message) {
            return result;
        }
    } catch (...) {
        message = tbe_torch_take_error();
        if (!message) {
            throw;
        }
    }
    throw std::runtime_error(message);
}
#endif

#endif
