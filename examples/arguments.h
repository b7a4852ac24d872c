/* The recommender's command line. */
#ifndef EXAMPLES_ARGUMENTS_H
#define EXAMPLES_ARGUMENTS_H

#include <tbe/tbe.h>

typedef struct arguments {
    const char *ratings_path; /* or NULL */
    tbe_device device;
    int epochs;
} arguments;

/* Exits with 0 after --help, and with 2 on a bad argument. */
arguments read_arguments(int argc, char **argv);

#endif
