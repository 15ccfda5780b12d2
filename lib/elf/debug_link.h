/*
 * How a file refers to its separate debug information, where to look for that, and how to know it.
 * A stripped file has a build id or a .gnu_debuglink, and a debug file that dwz has shrunk names
 * the file that it shares with others in .gnu_debugaltlink.
 */
#pragma once

#include <limits.h>

#include "lib/elf/elf_file.h"

#define DEBUG_DIRECTORY "/usr/lib/debug"

/* It points into the file. */
struct debug_link {
    struct bytes build_id; /* may be empty */
    const char *name;      /* or "" */
    uint32_t checksum;     /* which counts only without a build id */
};

/* Each is false if the file has no such link. */
bool debug_link_of(const struct elf_file *file, struct debug_link *link);
bool debug_link_shared_by(const struct elf_file *debug, struct debug_link *link);

/* Whether the file lacks its symbols or its debug information. */
bool debug_link_is_needed(const struct elf_file *file);
/* Whether a file that was found is the one, and has something to add. */
bool debug_link_matches(const struct debug_link *link, const struct elf_file *candidate);

#define DEBUG_LINK_PLACES 5

/*
 * One of the places to look in, given the path of the binary; false if it does not apply. It parses
 * no file. Whatever the link says, the place is beside the binary or below DEBUG_DIRECTORY.
 */
bool debug_link_path(const struct debug_link *link, const char *binary, unsigned place,
                     char path[PATH_MAX]);

/* Looks in all the places, with the caller's own rights. NULL if none has the file. */
struct elf_file *debug_link_open(const struct debug_link *link, const char *binary);
