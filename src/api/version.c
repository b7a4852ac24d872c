#include "tbe/tbe.h"

#define TEXT(token) #token
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *tbe_version(void) {
    return VERSION_TEXT(TBE_VERSION_MAJOR, TBE_VERSION_MINOR, TBE_VERSION_PATCH);
}
