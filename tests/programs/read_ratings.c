/* Usage: read_ratings FILE. Refuses a file as the example recommender would, without the library.
 */
#include <stdlib.h>

#include "ratings/dataset.h"

int main(int argc, char **argv) {
    if (argc != 2) {
        return EXIT_FAILURE;
    }
    dataset data = make_dataset(read_ratings(argv[1]));
    free_dataset(&data);
    return EXIT_SUCCESS;
}
