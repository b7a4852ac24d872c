/* The relative path by which a delta names its base. */
#ifndef TBE_IO_BASE_PATH_H
#define TBE_IO_BASE_PATH_H

#include "io/system.h"

/* From the folder in which a save to `delta` puts its file. Links among the folders are resolved,
 * and the base keeps its own name even if it is a link: an index finds its shards by that. */
tbe_status tbe_path_to_base(const char *delta, const char *base, char relative[PATH_MAX]);

/* Where that leads. If `delta` is a link, it starts from the file behind the link or, with no base
 * there, from the link: download caches keep every file behind one. */
tbe_status tbe_locate_base(const char *delta, const char *relative, char base[PATH_MAX]);

#endif
