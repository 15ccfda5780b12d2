/* The text of /proc/kallsyms, and how recordings name the kernel. */
#pragma once

#include "lib/base/buffer.h"

#define KERNEL_PATH "[kernel.kallsyms]"
#define KALLSYMS_BPF "bpf" /* the owner of BPF programs */

/* A symbol ends where the next, of any kind, begins. */
struct kallsyms_line {
    uint64_t address; /* 0 if the reader may not know it */
    bool is_code;
    bool is_global;
    const char *name;
    const char *owner; /* "ext4", "bpf"; "" in the kernel itself */
};

/* Cuts the line into the texts. False if it is malformed. */
bool kallsyms_parse_line(char *text, struct kallsyms_line *line);

/* The build id in ELF notes of this machine's byte order, as sysfs has them. Empty if none. */
struct bytes notes_find_build_id(struct bytes notes);
