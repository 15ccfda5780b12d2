/* Where a daemon listens. */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "lib/base/error.h"

static inline int address_of_socket(const char *path, struct sockaddr_un *address,
                                    struct error *error)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->sun_path)
        return error_set(error, -ENAMETOOLONG,
                         "a socket's path has 1 to %zu bytes, and \"%s\" has %zu",
                         sizeof address->sun_path - 1, path, length);
    memcpy(address->sun_path, path, length);
    return 0;
}
