/* The lines of /proc/PID/maps and /proc/kallsyms, and the kernel's notes. */
#include "daemon/symbols/procfs.h"
#include "lib/elf/kallsyms.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(free_pointer) char *mapping_text = strndup((const char *)data, size);
    CLEANUP(free_pointer) char *symbol_text = strndup((const char *)data, size);
    struct mapped_code mapping;
    if (procfs_parse_mapping(mapping_text, &mapping, &(bool){false}) &&
        (mapping.size == 0 || strchr(mapping.path, '\n')))
        abort();
    struct kallsyms_line symbol;
    if (kallsyms_parse_line(symbol_text, &symbol) &&
        strlen(symbol.name) + strlen(symbol.owner) >= size)
        abort();
    if (build_id_from(notes_find_build_id((struct bytes){data, size})).size > size)
        abort();
    return 0;
}
