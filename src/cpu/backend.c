/* The CPU back ends, which differ in their kernels alone. */
#include "cpu/backend.h"

#include <stdlib.h>

#include "cpu/isa/sets.h"
#include "cpu/operations.h"
#include "system/pages.h"

static tbe_status copy(const tbe_call *call, void *target, const void *source, size_t bytes) {
    (void)call;
    memcpy(target, source, bytes);
    return TBE_OK;
}

#define CPU_OPERATIONS                                                                             \
    .device = TBE_DEVICE_CPU, .allocate = tbe_allocate_pages, .release = tbe_release_pages,        \
    .copy = copy, .workspace_bytes = tbe_cpu_workspace_bytes, .initialise = tbe_cpu_initialise,    \
    .transfer = tbe_cpu_transfer, .forward = tbe_cpu_forward, .backward = tbe_cpu_backward,        \
    .zero_gradient_rows = tbe_cpu_zero_gradient_rows, .step = tbe_cpu_step,                        \
    .fused_workspace_bytes = tbe_cpu_fused_workspace_bytes, .fused_step = tbe_cpu_fused_step,      \
    .gradient_norms = tbe_cpu_gradient_norms

typedef struct instruction_set {
    tbe_backend backend; /* only a name, in a set for another kind of processor */
    const char *needs;
    bool (*detect)(void); /* NULL where every processor that runs this build has the set */
} instruction_set;

#define BUILT(set, needs, detect) {{#set, &tbe_##set##_kernels, CPU_OPERATIONS}, needs, detect},
#define FOREIGN(set, needs) {{.name = #set}, needs, NULL},

static const instruction_set sets[] = {TBE_BUILT_SETS(BUILT) TBE_FOREIGN_SETS(FOREIGN)};
enum { NUM_SETS = sizeof sets / sizeof *sets };

const tbe_backend *tbe_portable_backend(void) { return &sets[0].backend; }

static bool can_run(const instruction_set *set) {
    return set->backend.kernels && (!set->detect || set->detect());
}

static const tbe_backend *fastest_backend(void) {
    for (int i = NUM_SETS - 1; i > 0; i--) {
        if (can_run(&sets[i])) {
            return &sets[i].backend;
        }
    }
    return tbe_portable_backend();
}

tbe_status tbe_cpu_backend(const tbe_backend **backend) {
    const char *wanted = getenv("TBE_ISA");
    if (!wanted || wanted[0] == '\0') {
        *backend = fastest_backend();
        return TBE_OK;
    }
    for (const instruction_set *set = sets; set < sets + NUM_SETS; set++) {
        if (strcmp(wanted, set->backend.name) != 0) {
            continue;
        }
        if (!can_run(set)) {
            return TBE_FAIL(TBE_UNSUPPORTED, "this machine lacks %s, which TBE_ISA=%s needs",
                            set->needs, set->backend.name);
        }
        *backend = &set->backend;
        return TBE_OK;
    }
    return TBE_INVALID("the environment variable TBE_ISA is \"%.40s\"; use " TBE_BUILT_SET_NAMES,
                       wanted);
}
