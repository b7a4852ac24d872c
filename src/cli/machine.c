/* tbe info, without a file: it asks the library for a layout on each back end. */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"
#include "generated/instruction_sets.h"

#define NAME_OF(set, needs, detect) #set,
static const char *const instruction_sets[] = {TBE_BUILT_SETS(NAME_OF)};

/* The name of the back end that it gets, or NULL. */
static const char *try_layout(tbe_device device, int32_t device_index) {
    const tbe_table table = {sizeof table, .width = 1};
    const tbe_layout_spec spec = {sizeof spec, .tables = &table, .num_tables = 1, .device = device,
                                  .device_index = device_index};
    tbe_layout *layout = NULL;
    const char *name = tbe_layout_create(&spec, &layout) ? NULL : tbe_backend_name(layout);
    tbe_layout_destroy(layout);
    return name;
}

/* Leaves the line, or the JSON object, open. */
static void print_backend(const char *name, bool is_available, const char *reason, bool json) {
    if (json) {
        printf("    {\"name\": \"%s\", \"available\": %s", name,
               is_available ? "true" : "false, \"reason\": ");
    } else {
        printf("%-9s %s", name, is_available ? "yes" : "no: ");
    }
    if (!is_available) {
        (json ? print_json_text : print_text)(reason);
    }
}

void describe_machine(bool json) {
    const char *chosen = try_layout(TBE_DEVICE_CPU, 0);
    require(chosen ? TBE_OK : TBE_UNSUPPORTED);
    printf(json ? "{\n  \"version\": \"%s\",\n  \"cpu_backend\": \"%s\",\n  \"backends\": [\n"
                : "densetbe %s, which takes the %s back end on this CPU\n\n",
           tbe_version(), chosen);

    for (size_t i = 0; i < sizeof instruction_sets / sizeof *instruction_sets; i++) {
        const bool works =
            setenv("TBE_ISA", instruction_sets[i], 1) == 0 && try_layout(TBE_DEVICE_CPU, 0);
        print_backend(instruction_sets[i], works, tbe_last_error(), json);
        printf(json ? "},\n" : "\n");
    }

    int32_t gpus = 0;
    while (try_layout(TBE_DEVICE_CUDA, gpus)) {
        gpus++;
    }
    print_backend("cuda", gpus > 0, tbe_last_error(), json);
    if (json) {
        printf(", \"gpus\": %" PRId32 "}\n  ]\n}\n", gpus);
    } else if (gpus > 0) {
        printf(": %" PRId32 " GPU%s\n", gpus, gpus > 1 ? "s" : "");
    } else {
        printf("\n");
    }
}
