#include "client/read/cgroup_path.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/array.h"

#define HEX_DIGITS "0123456789abcdef"
#define CONTAINER_LENGTH 64
#define POD_LENGTH 36
#define STATIC_POD_LENGTH 32

static bool is_unit(const char *name)
{
    static const char *const suffixes[] = {".service", ".scope", ".socket", ".mount", ".swap"};
    const char *suffix = strrchr(name, '.');
    for (size_t i = 0; suffix && i < COUNT_OF(suffixes); i++)
        if (strcmp(suffix, suffixes[i]) == 0)
            return true;
    return false;
}

/* "ID", "docker-ID.scope", "cri-containerd-ID.scope" or "SLICE:cri-containerd:ID". */
static void find_container(const char *name, struct cgroup_names *names)
{
    for (const char *at = name; *at; at += strcspn(at, "-:"), at += *at != '\0')
        if (strspn(at, HEX_DIGITS) == CONTAINER_LENGTH)
            memcpy(names->container, at, CONTAINER_LENGTH);
}

/* "podUID", or "kubepods-burstable-podUID.slice" with underscores for the UID's dashes. */
static void find_pod(const char *name, struct cgroup_names *names)
{
    for (const char *at = name; (at = strstr(at, "pod")); at++) {
        const char *uid = at + strlen("pod");
        const size_t length = strspn(uid, HEX_DIGITS "-_");
        if ((at > name && at[-1] != '-') || (length != POD_LENGTH && length != STATIC_POD_LENGTH))
            continue;
        for (size_t i = 0; i < length; i++)
            names->pod[i] = (char)(uid[i] == '_' ? '-' : uid[i]);
        names->pod[length] = '\0';
    }
}

void cgroup_path_parse(const char *path, struct cgroup_names *names)
{
    *names = (struct cgroup_names){0};
    while (*(path += strspn(path, "/"))) {
        char name[NAME_MAX + 1];
        const size_t length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)MIN(length, NAME_MAX), path);
        path += length;
        if (is_unit(name))
            memcpy(names->unit, name, sizeof name);
        find_container(name, names);
        find_pod(name, names);
    }
}
