#include "torch/libtorch.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "torch/errors.h"

libtorch_functions libtorch;

/* Those that came after 2.10, and what stands in for one of them. */
static struct {
    int32_t (*def_with_tags)(torch_library *, const char *schema, const int32_t *tags, int32_t);
    int32_t (*pt2_compliant_tag)(void);
    int32_t (*delete_value)(torch_value *);
    void (*operator_delete)(void *);
} later;

static const char cpu_library[] = "libtorch_cpu.so";

/* By the library's name, which also finds one that was opened with RTLD_LOCAL, and runs its
 * constructors if they are still to come. Otherwise among all symbols, as libtorch may be part of
 * the program. The handle is kept, so that the address stays valid. */
static void *find_symbol(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *address = dlsym(handle ? handle : RTLD_DEFAULT, name);
    (void)dlerror(); /* or the program would take it for its own */
    return address;
}

/* ISO C has no cast from an object's address to a function's. */
static bool store(void *function, void *address) {
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static bool find(void *function, const char *name) {
    return store(function, find_symbol(cpu_library, name));
}

static bool need(void *function, const char *name) {
    return find(function, name) ||
           FAIL("densetbe's operators need libtorch 2.10 or later, and this one lacks %s", name);
}

bool is_libtorch_loaded(void) {
    void *handle = dlopen(cpu_library, RTLD_LAZY | RTLD_NOLOAD);
    return handle || find_symbol(cpu_library, "aoti_torch_check");
}

/* Before 2.13, the caller frees a box with C++'s `delete`, which the program may have replaced. */
static bool find_box_deleter(void) {
    static const char operator_delete[] = "_ZdlPv";
    return find(&later.delete_value, "torch_delete_stable_ivalue") ||
           store(&later.operator_delete, dlsym(RTLD_DEFAULT, operator_delete)) ||
           need(&later.operator_delete, operator_delete);
}

bool find_libtorch(void) {
    if (!is_libtorch_loaded()) {
        return FAIL("libtorch is not loaded; load it, and then call tbe_torch_register()");
    }
    (void)find(&later.def_with_tags, "torch_library_def_with_tags");
    (void)find(&later.pt2_compliant_tag, "torch_tag_pt2_compliant_tag");
#define NEED(result, prefix, name, parameters) need(&libtorch.name, #prefix #name) &&
    return LIBTORCH_FUNCTIONS(NEED) find_box_deleter();
}

bool define_operator(torch_library *library, const char *schema) {
    if (!later.def_with_tags || !later.pt2_compliant_tag) {
        return libtorch.library_def(library, schema) == 0;
    }
    const int32_t tag = later.pt2_compliant_tag();
    return later.def_with_tags(library, schema, &tag, 1) == 0;
}

void delete_box(torch_value *box) {
    if (later.delete_value) {
        (void)later.delete_value(box);
    } else {
        later.operator_delete(box);
    }
}

/* Looked up on first use, as libtorch's CUDA half may be loaded after the rest. */
bool find_current_stream(int32_t gpu, void **stream) {
    static const char name[] = "aoti_torch_get_current_cuda_stream";
    static _Atomic(void *) known;
    void *address = known;
    if (!address) {
        known = address = find_symbol("libtorch_cuda.so", name);
    }
    int32_t (*get_stream)(int32_t, void **) = NULL;
    if (!store(&get_stream, address)) {
        return FAIL("the tensors are on a GPU, and libtorch_cuda.so is not loaded or lacks %s",
                    name);
    }
    return get_stream(gpu, stream) == 0 || FAIL("PyTorch has no stream on GPU %" PRId32, gpu);
}
