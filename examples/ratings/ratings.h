/* Where ratings come from: a MovieLens file, or a generator. */
#ifndef EXAMPLES_RATINGS_RATINGS_H
#define EXAMPLES_RATINGS_RATINGS_H

#include <stddef.h>
#include <stdint.h>

typedef struct rating {
    int64_t user;
    int64_t movie;
    int64_t time;
    double stars;
} rating;

typedef struct rating_list {
    rating *at;
    int64_t count;
} rating_list;

/* Exits, naming the line and the cause, on anything that it cannot read. */
rating_list read_ratings(const char *path);

rating_list generate_ratings(void);

/* The movie's title from a movies.csv beside the ratings, or "". */
void find_title(const char *ratings_path, int64_t movie, char *title, size_t size);

#endif
