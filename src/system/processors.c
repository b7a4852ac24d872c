#include "system/processors.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/compiler.h"

/* A cgroup that may hold a quota. Version 1 has a tree per controller, and version 2 has one. */
typedef struct cgroup {
    bool is_version_1;
    const char *path; /* from the root of its tree */
} cgroup;

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* The file's first two numbers. One that is missing, or is the word "max", reads as 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char text[64] = "";
    FILE *file = open_in(folder, name);
    if (file) {
        (void)!fgets(text, sizeof text, file);
        (void)fclose(file);
    }
    char *rest = text;
    numbers[0] = strtoll(rest, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

/* Rounded down: threads that outrun a quota are all stopped until its next period. */
static int64_t own_quota(const char *folder, bool is_version_1) {
    int64_t numbers[3] = {0};
    read_numbers(folder, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", numbers);
    if (is_version_1) {
        read_numbers(folder, "cpu.cfs_period_us", numbers + 1);
    }
    const int64_t quota = numbers[0];
    const int64_t period = numbers[1];
    return quota > 0 && period > 0 ? tbe_max(1, quota / period) : INT64_MAX;
}

/* A mount shows its tree from `root` down. In a container, that is often the cgroup itself. */
static int64_t quota_in_mount(cgroup group, const char *root, const char *mount_point) {
    const size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    char folder[PATH_MAX];
    if (strncmp(group.path, root, hidden) != 0 || !strchr("/", group.path[hidden]) ||
        snprintf(folder, sizeof folder, "%s%s", mount_point, group.path + hidden) >= PATH_MAX) {
        return INT64_MAX;
    }
    int64_t least = INT64_MAX;
    for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + strlen(mount_point), '/')) {
        *end = '\0';
        least = tbe_min(least, own_quota(folder, group.is_version_1));
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), "cpu") == 0) {
            return true;
        }
    }
    return false;
}

/* A line of mountinfo is "ID PARENT DEVICE ROOT MOUNT_POINT ... - TYPE SOURCE OPTIONS". */
static int64_t quota_of(cgroup group, const char *process) {
    int64_t least = INT64_MAX;
    FILE *mounts = open_in(process, "mountinfo");
    char *line = NULL;
    for (size_t room = 0; mounts && getline(&line, &room, mounts) > 0;) {
        char root[1024];
        char mount_point[1024];
        char type[16];
        char options[256];
        const char *tail = strstr(line, " - ");
        if (tail && sscanf(line, "%*s %*s %*s %1023s %1023s", root, mount_point) == 2 &&
            sscanf(tail, " - %15s %*s %255s", type, options) == 2 &&
            (group.is_version_1 ? strcmp(type, "cgroup") == 0 && lists_cpu(options)
                                : strcmp(type, "cgroup2") == 0)) {
            least = tbe_min(least, quota_in_mount(group, root, mount_point));
        }
    }
    free(line);
    if (mounts) {
        (void)fclose(mounts);
    }
    return least;
}

/* A line of the file is "ID:CONTROLLERS:PATH", with no controllers in version 2. */
int64_t tbe_processors_in_quota(const char *process) {
    int64_t least = INT64_MAX;
    FILE *groups = open_in(process, "cgroup");
    char *line = NULL;
    for (size_t room = 0; groups && getline(&line, &room, groups) > 0;) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        if (rest) {
            const cgroup group = {controllers[0] != '\0', strsep(&rest, "\n")};
            if (!group.is_version_1 || lists_cpu(controllers)) {
                least = tbe_min(least, quota_of(group, process));
            }
        }
    }
    free(line);
    if (groups) {
        (void)fclose(groups);
    }
    return least;
}

int64_t tbe_usable_processors(void) {
    cpu_set_t allowed;
    const int64_t count = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                              ? CPU_COUNT(&allowed)
                              : sysconf(_SC_NPROCESSORS_ONLN);
    return tbe_max(1, tbe_min(count, tbe_processors_in_quota("/proc/self")));
}
