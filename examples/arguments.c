#include "arguments.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_EPOCHS = 12, MOST_EPOCHS = 10000 };

static _Noreturn void exit_with_usage(const char *program, int status) {
    (void)fprintf(status == 0 ? stdout : stderr,
                  "Usage: %s [--device cpu|cuda|auto] [--epochs N] [ratings.csv]\n"
                  "Trains and serves a recommender on MovieLens ratings "
                  "(userId,movieId,rating,timestamp), or on generated ones.\n",
                  program);
    exit(status);
}

static tbe_device read_device(const char *program, const char *name) {
    static const char *const names[] = {
        [TBE_DEVICE_CPU] = "cpu", [TBE_DEVICE_CUDA] = "cuda", [TBE_DEVICE_AUTO] = "auto"};
    for (tbe_device device = TBE_DEVICE_CPU; device <= TBE_DEVICE_AUTO; device++) {
        if (strcmp(name, names[device]) == 0) {
            return device;
        }
    }
    (void)fprintf(stderr, "--device cannot be \"%s\"\n", name);
    exit_with_usage(program, 2);
}

static int read_epochs(const char *program, const char *text) {
    char *end = NULL;
    const long epochs = strtol(text, &end, 10);
    if (*end || epochs < 1 || epochs > MOST_EPOCHS) {
        (void)fprintf(stderr, "--epochs is \"%s\", and must be from 1 to %d\n", text, MOST_EPOCHS);
        exit_with_usage(program, 2);
    }
    return (int)epochs;
}

arguments read_arguments(int argc, char **argv) {
    static const struct option flags[] = {
        {"device", 1, 0, 'd'}, {"epochs", 1, 0, 'e'}, {"help", 0, 0, 'h'}, {0}};
    arguments chosen = {.epochs = DEFAULT_EPOCHS};
    for (int code = 0; (code = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (code == 'd') {
            chosen.device = read_device(argv[0], optarg);
        } else if (code == 'e') {
            chosen.epochs = read_epochs(argv[0], optarg);
        } else {
            exit_with_usage(argv[0], code == 'h' ? 0 : 2);
        }
    }
    if (argc - optind > 1) {
        exit_with_usage(argv[0], 2);
    }
    chosen.ratings_path = argv[optind];
    return chosen;
}
