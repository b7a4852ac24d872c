#include "process.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"

static _Noreturn void die_of(const char *what) {
    perror(what);
    exit(EXIT_FAILURE);
}

static double status_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) {
        die_of("/proc/self/status");
    }
    double bytes = NAN;
    char line[256];
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, field, strlen(field)) == 0) {
            bytes = 1024 * strtod(line + strlen(field), NULL);
        }
    }
    (void)fclose(status);
    return bytes;
}

double bytes_in_use(const options *chosen) {
    return chosen->device == TBE_DEVICE_CUDA ? gpu_bytes_in_use() : status_bytes("VmRSS:");
}

double peak_bytes(const options *chosen) {
    return chosen->device == TBE_DEVICE_CUDA ? gpu_bytes_in_use() : status_bytes("VmHWM:");
}

void run_in_child(void (*work)(void *job), void *job, size_t bytes) {
    int ends[2];
    const pid_t child = pipe(ends) == 0 ? fork() : -1;
    if (child < 0) {
        die_of("cannot start a process");
    }
    if (child == 0) {
        work(job);
        _exit(write(ends[1], job, bytes) != (ssize_t)bytes);
    }
    close(ends[1]);
    const bool answered = read(ends[0], job, bytes) == (ssize_t)bytes;
    close(ends[0]);
    int status = 0;
    if (waitpid(child, &status, 0) != child || !answered) {
        if (!WIFEXITED(status)) { /* otherwise it has said why */
            (void)fputs("error: a run ended early; is there enough memory?\n", stderr);
        }
        exit(EXIT_FAILURE);
    }
}
