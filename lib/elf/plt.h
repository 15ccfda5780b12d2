/*
 * The stubs through which a file calls other libraries and its own IFUNCs. They have no symbols,
 * and each linker lays them out its own way. But each jumps through one slot of the GOT, so its
 * instructions are decoded, and the slot's relocation says where it leads.
 */
#pragma once

#include "lib/elf/elf_file.h"

struct plt_stub {
    uint64_t offset;
    uint64_t size;
    uint64_t slot;     /* an address */
    const char *name;  /* NULL unless the relocation names a symbol */
    uint64_t resolver; /* without a name, the offset of the IFUNC that it calls; or 0 */
};

/* Its owner calls ARRAY_FREE, even after a failure. */
typedef ARRAY(struct plt_stub) plt_stub_list;

/* Knows x86, arm and s390x. Fails only without memory. */
int plt_find_stubs(const struct elf_file *file, plt_stub_list *stubs);
