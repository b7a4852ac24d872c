#include "support/checkpoints.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t count_elements(const char *shape) {
    size_t elements = 1;
    for (char *end = NULL; *shape; shape = end + (*end == ',')) {
        elements *= strtoul(shape, &end, 10);
    }
    return elements;
}

void write_matrices(const char *path, const char *const *entries) {
    char *header = guarded_alloc(1 << 16);
    char *end = header + sprintf(header, "{'__metadata__':{'format':'pt'");
    for (const char *const *entry = entries; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (equals) {
            end += sprintf(end, ",'%.*s':'%s'", (int)(equals - *entry), *entry, equals + 1);
        }
    }
    end += sprintf(end, "}");
    size_t bytes = 0;
    for (const char *const *entry = entries; *entry; entry++) {
        if (strchr(*entry, '=')) {
            continue;
        }
        const int name_length = (int)strcspn(*entry, ":");
        const char *type = (*entry)[name_length] ? *entry + name_length + 1 : "F16:1,1";
        const int type_length = (int)strcspn(type, ":");
        const char *shape = type + type_length + 1;
        const size_t begin = bytes;
        bytes += 2 * count_elements(shape);
        end += sprintf(end, ",'%.*s':{'dtype':'%.*s','shape':[%s],'data_offsets':[%zu,%zu]}",
                       name_length, *entry, type_length, type, shape, begin, bytes);
    }
    (void)sprintf(end, "}");
    write_safetensors(path, header, bytes);
}

void expect_tables(const char *path, const char *const *wanted, const char *const *names) {
    tbe_file *file = NULL;
    EXPECT_OK(open_tables(path, wanted, &file));
    int64_t count = 0;
    for (; names[count]; count++) {
        const char *name = NULL;
        EXPECT_OK(tbe_file_table(file, count, NULL, &name, NULL));
        EXPECT_THAT(strcmp(name, names[count]) == 0, "%s is not %s", name, names[count]);
    }
    EXPECT_EQUAL(spec_of_file(file)->num_tables, count);
    tbe_file_close(file);
}
