#include "lib/elf/vdso.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"

int vdso_open(uint64_t address)
{
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (!header || (address > UINT32_MAX) != (sizeof header > sizeof(uint32_t)))
        return -1;
    CLEANUP(close_descriptor) int copy = memfd_create("vdso", MFD_CLOEXEC);
    const size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
    return copy >= 0 && io_write_all(copy, header, size) == 0 ? take_descriptor(&copy) : -1;
}
