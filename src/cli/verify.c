/* tbe verify */
#include "cli/commands.h"
#include "cli/exits.h"
#include "cli/output.h"

/* It goes on past a damaged table, so that every one is named. */
static int64_t count_damaged_tables(const input *in) {
    int64_t damaged = 0;
    for (int64_t t = 0; t < in->spec.num_tables; t++) {
        const tbe_status status = tbe_file_verify(in->file, t);
        if (status == TBE_BAD_FILE) {
            (void)fprintf(stderr, "tbe: %s\n", tbe_last_error());
            damaged++;
        } else {
            require(status);
        }
    }
    return damaged;
}

void run_verify(const arguments *given) {
    const input *in = open_input(given);
    const int64_t count = in->spec.num_tables;
    if (count_damaged_tables(in) > 0) {
        exit(EXIT_FAILURE);
    }
    if (given->json) {
        printf("{\"verified_tables\": %" PRId64 "}\n", count);
    } else if (count == 1) {
        printf("The table matches its checksum.\n");
    } else {
        printf("All %" PRId64 " tables match their checksums.\n", count);
    }
}
