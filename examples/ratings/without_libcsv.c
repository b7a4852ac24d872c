/* Stands in for movielens.c in a build without libcsv. */
#include "ratings.h"
#include "support.h"

rating_list read_ratings(const char *path) {
    die("cannot read %s: this program was built without libcsv. Install it (libcsv-dev on Debian) "
        "and build again, or name no file to train on generated ratings",
        path);
}

void find_title(const char *ratings_path, int64_t movie, char *title, size_t size) {
    (void)ratings_path;
    (void)movie;
    (void)size;
    title[0] = '\0';
}
