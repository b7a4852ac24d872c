/* Usage: print_ratings FILE. Prints what the C example reads, for comparison with PyTorch's. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ratings/ratings.h"

int main(int argc, char **argv) {
    if (argc != 2) {
        return EXIT_FAILURE;
    }
    const rating_list list = read_ratings(argv[1]);
    for (int64_t i = 0; i < list.count; i++) {
        const rating *r = &list.at[i];
        printf("[%" PRId64 ", %" PRId64 ", %.17g, %" PRId64 "]\n", r->user, r->movie, r->stars,
               r->time);
    }
    free(list.at);
    return EXIT_SUCCESS;
}
