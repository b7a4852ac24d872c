/* Tells PyTorch's dispatcher of the operators, once, for the rest of the process. */
#include <pthread.h>
#include <stdio.h>

#include "tbe/torch.h"
#include "torch/arguments.h"
#include "torch/errors.h"
#include "torch/lookup.h"

/* The kernel reads its stack in the form of 2.10, which every later libtorch then keeps to. */
static const uint64_t abi_version = LIBTORCH_VERSION(2, 10);

/* It stands for every device, and yields to a kernel for one device. So where densetbe.torch is
 * imported later, its kernels take over, with their gradients and their types of exception. */
static const char dispatch_key[] = "CompositeExplicitAutograd";

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_registered;

/* Never deleted, as that would take the operators away again. */
static torch_library *definitions;
static torch_library *kernels;

/* The ABI cannot ask whether an operator exists. A definition fails if it does, because of
 * densetbe.torch or another copy of this library, and that one then serves it. */
static bool add_operator(const char *name, const char *schema) {
    return !define_operator(definitions, schema) ||
           libtorch.library_impl(kernels, name, run_lookup, abi_version) == 0;
}

static bool add_operators(void) {
    if (libtorch.library_init_fragment("densetbe", __FILE__, __LINE__, &definitions) ||
        libtorch.library_init_impl("densetbe", dispatch_key, __FILE__, __LINE__, &kernels) ||
        !add_operator("lookup", LOOKUP_SCHEMA) || !add_operator("forward", FORWARD_SCHEMA)) {
        return FAIL("libtorch refused to register densetbe's operators");
    }
    return true;
}

const char *tbe_torch_register(void) {
    pthread_mutex_lock(&lock);
    is_registered = is_registered || (find_libtorch() && add_operators());
    const char *failure = is_registered ? NULL : last_message();
    pthread_mutex_unlock(&lock);
    return failure;
}

/* Without libtorch, the program is expected to register later. Any other failure has no caller to
 * go to, and would show only as an operator that libtorch does not know. */
__attribute__((constructor)) static void register_on_load(void) {
    const char *failure = is_libtorch_loaded() ? tbe_torch_register() : NULL;
    if (failure) {
        (void)fprintf(stderr, "libtbe_torch: %s\n", failure);
    }
}
