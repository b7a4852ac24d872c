#include "io/base_path.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* It ends with a slash. */
static bool find_real_folder(const char *path, char folder[PATH_MAX + 1]) {
    char dot[PATH_MAX];
    errno = ENAMETOOLONG;
    if (!tbe_path_beside(path, ".", dot) || !realpath(dot, folder)) {
        return false;
    }
    const size_t length = strlen(folder);
    if (folder[length - 1] != '/') {
        memcpy(folder + length, "/", sizeof "/");
    }
    return true;
}

static bool extend(char path[PATH_MAX], const char *more) {
    const size_t length = strlen(path);
    return (size_t)snprintf(path + length, PATH_MAX - length, "%s", more) < PATH_MAX - length;
}

tbe_status tbe_path_to_base(const char *delta, const char *base, char relative[PATH_MAX]) {
    char from[PATH_MAX + 1];
    char to[PATH_MAX + 1];
    if (!tbe_follow_links(delta, relative) || !find_real_folder(relative, from)) {
        return tbe_system_failure("create it");
    }
    if (!find_real_folder(base, to)) {
        return tbe_system_failure("find its base's folder");
    }
    size_t shared = 0;
    for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
        shared = from[i] == '/' ? i + 1 : shared;
    }
    relative[0] = '\0';
    bool fits = true;
    for (const char *rest = from + shared; *rest; rest++) {
        fits &= *rest != '/' || extend(relative, "../");
    }
    if (!fits || !extend(relative, to + shared) || !extend(relative, tbe_base_name(base))) {
        return TBE_INVALID("the path from it to its base is too long");
    }
    return tbe_is_utf8(relative) ? TBE_OK
                                 : TBE_INVALID("the path from it to its base, \"%s\", is not UTF-8",
                                               tbe_show(relative).text);
}

tbe_status tbe_locate_base(const char *delta, const char *relative, char base[PATH_MAX]) {
    if (relative[0] == '\0' || relative[0] == '/') {
        return TBE_DAMAGED("the path of its base, \"%s\", is not relative",
                           tbe_show(relative).text);
    }
    if (!tbe_follow_links(delta, base) || !tbe_path_beside(base, relative, base)) {
        return TBE_DAMAGED("the path of its base is too long");
    }
    char beside_link[PATH_MAX];
    struct stat about;
    if (stat(base, &about) != 0 && tbe_path_beside(delta, relative, beside_link) &&
        stat(beside_link, &about) == 0) {
        memcpy(base, beside_link, strlen(beside_link) + 1);
    }
    return TBE_OK;
}
