#include "io/permissions.h"

#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char acl_name[] = "system.posix_acl_access";

/* Too large for a stack. */
typedef struct attributes {
    char names[XATTR_LIST_MAX];
    union {
        char bytes[XATTR_SIZE_MAX];
        struct {
            struct posix_acl_xattr_header header;
            struct posix_acl_xattr_entry entries[XATTR_SIZE_MAX / 8];
        } acl;
    } value;
} attributes;

/* The rest, such as a signature or a file system's own records, describe the old bytes. */
static bool outlives_contents(const char *name) {
    return strncmp(name, "user.", strlen("user.")) == 0 || strcmp(name, "security.selinux") == 0 ||
           strcmp(name, "system.nfs4_acl") == 0;
}

/* As far as this user and the file system allow. */
static void copy_attributes(const char *path, int descriptor, attributes *a) {
    const ssize_t length = listxattr(path, a->names, sizeof a->names);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(a->names + at) + 1) {
        const char *name = a->names + at;
        const ssize_t bytes =
            outlives_contents(name) ? getxattr(path, name, a->value.bytes, XATTR_SIZE_MAX) : -1;
        if (bytes >= 0) {
            (void)fsetxattr(descriptor, name, a->value.bytes, (size_t)bytes, 0);
        }
    }
}

static bool means_no_acl(int error) { return error == ENODATA || error == EOPNOTSUPP; }

/* With an access control list, the group's bits of the mode are a mask over the list's entries. So
 * the mode alone would give the group what the list gave to named users. */
static tbe_status copy_rights(const char *path, mode_t mode, mode_t most_for_group, int descriptor,
                              attributes *a) {
    const ssize_t bytes = getxattr(path, acl_name, a->value.bytes, XATTR_SIZE_MAX);
    if (bytes < 0) {
        if (!means_no_acl(errno)) {
            return tbe_system_failure("read its access control list");
        }
        /* The folder may have given the new file a list that the old one lacks. */
        if (fgetxattr(descriptor, acl_name, NULL, 0) > 0 && fremovexattr(descriptor, acl_name)) {
            return tbe_system_failure("keep it free of an access control list");
        }
        (void)fchmod(descriptor, mode & (0707 | most_for_group << 3)); /* FAT has no modes */
        return TBE_OK;
    }
    struct posix_acl_xattr_entry *entry = a->value.acl.entries;
    for (; (char *)entry < a->value.bytes + bytes; entry++) {
        if (entry->e_tag == ACL_GROUP_OBJ) {
            entry->e_perm &= (uint16_t)most_for_group;
        }
    }
    return fsetxattr(descriptor, acl_name, a->value.bytes, (size_t)bytes, 0) == 0
               ? TBE_OK /* which sets the mode too */
               : tbe_system_failure("keep its access control list");
}

tbe_status tbe_copy_permissions(const char *path, const struct stat *old, int descriptor) {
    attributes *a = malloc(sizeof *a);
    if (!a) {
        return tbe_no_memory();
    }
    /* A user cannot give a file to a group that they are not in. Their own group then gets no more
     * than everyone had. */
    struct stat created;
    const bool has_group = (fstat(descriptor, &created) == 0 && created.st_gid == old->st_gid) ||
                           fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    copy_attributes(path, descriptor, a);
    const tbe_status status =
        copy_rights(path, old->st_mode, has_group ? 07 : old->st_mode & S_IRWXO, descriptor, a);
    free(a);
    return status;
}
