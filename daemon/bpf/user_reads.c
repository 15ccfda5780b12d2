#include "daemon/bpf/user_reads.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define DEBIAN_MARK " Debian "

struct kernel_version {
    unsigned long major;
    unsigned long minor;
    unsigned long patch;
};

static struct kernel_version parse(const char *text)
{
    char *end;
    struct kernel_version version = {.major = strtoul(text, &end, 10)};
    if (*end == '.')
        version.minor = strtoul(end + 1, &end, 10);
    if (*end == '.')
        version.patch = strtoul(end + 1, &end, 10);
    return version;
}

int user_reads_check(const char *release, const char *version, struct error *error)
{
    /* Debian's release is 6.1.0-N for every 6.1, and its version has the real number. */
    const char *debian = strstr(version, DEBIAN_MARK);
    struct kernel_version kernel = parse(release);
    if (debian && kernel.patch == 0) {
        const struct kernel_version real = parse(debian + strlen(DEBIAN_MARK));
        kernel.patch = real.major == kernel.major && real.minor == kernel.minor ? real.patch : 0;
    }
    const bool is_fixed =
        kernel.major > 6 ||
        (kernel.major == 6 && (kernel.minor > 3 || (kernel.minor == 3 && kernel.patch >= 10) ||
                               (kernel.minor == 1 && kernel.patch >= 36)));
    if (is_fixed)
        return 0;
    return error_set(error, -ENOTSUP,
                     "reading them could freeze Linux %lu.%lu.%lu; that needs 6.1.36 or a later "
                     "6.1, or at least 6.3.10",
                     kernel.major, kernel.minor, kernel.patch);
}
