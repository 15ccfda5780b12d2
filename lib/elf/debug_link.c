#include "lib/elf/debug_link.h"

#include <lzma.h>
#include <stdio.h>

#define MAX_BUILD_ID_SIZE 64

bool debug_link_of(const struct elf_file *file, struct debug_link *link)
{
    struct cursor in = elf_file_section(file, ".gnu_debuglink").contents;
    *link = (struct debug_link){elf_file_build_id(file), .name = cursor_string(&in)};
    cursor_take(&in, 3 - strlen(link->name) % 4);
    link->checksum = cursor_u32(&in);
    if (build_id_is_derived(link->build_id))
        link->build_id = (struct bytes){0};
    return link->build_id.size > 0 || *link->name;
}

bool debug_link_shared_by(const struct elf_file *debug, struct debug_link *link)
{
    struct cursor in = elf_file_section(debug, ".gnu_debugaltlink").contents;
    *link = (struct debug_link){.name = cursor_string(&in)};
    link->build_id = (struct bytes){in.next, in.left};
    return in.left > 0;
}

bool debug_link_is_needed(const struct elf_file *file)
{
    return !elf_file_has_section(file, ".symtab") || !elf_file_has_dwarf(file);
}

bool debug_link_matches(const struct debug_link *link, const struct elf_file *candidate)
{
    /* A link often has the binary's own name, which then is a candidate too. */
    if (elf_file_has_section(candidate, ".gnu_debuglink") && !elf_file_has_dwarf(candidate))
        return false;
    const struct bytes id = elf_file_build_id(candidate);
    if (link->build_id.size > 0)
        return id.size == link->build_id.size && memcmp(id.data, link->build_id.data, id.size) == 0;
    size_t size = 0;
    const char *contents = elf_rawfile(elf_file_handle(candidate), &size);
    return contents && lzma_crc32((const uint8_t *)contents, size, 0) == link->checksum;
}

static bool path_by_build_id(struct bytes id, char path[PATH_MAX])
{
    if (id.size == 0 || id.size > MAX_BUILD_ID_SIZE)
        return false;
    char *end = stpcpy(path, DEBUG_DIRECTORY "/.build-id/");
    for (size_t i = 0; i < id.size; i++)
        end += sprintf(end, "%02x%s", id.data[i], i == 0 ? "/" : "");
    stpcpy(end, ".debug");
    return true;
}

bool debug_link_path(const struct debug_link *link, const char *binary, unsigned place,
                     char path[PATH_MAX])
{
    static const struct {
        const char *before;
        const char *after;
    } near_binary[DEBUG_LINK_PLACES - 2] = {{"", ""}, {"", ".debug/"}, {DEBUG_DIRECTORY, ""}};
    if (place == 0)
        return path_by_build_id(link->build_id, path);
    if (place == 1)
        return strncmp(link->name, DEBUG_DIRECTORY "/", sizeof DEBUG_DIRECTORY) == 0 &&
               !strstr(link->name, "/..") && snprintf(path, PATH_MAX, "%s", link->name) < PATH_MAX;
    const char *name = basename(link->name);
    return *name && snprintf(path, PATH_MAX, "%s%.*s%s%s", near_binary[place - 2].before,
                             (int)(basename(binary) - binary), binary, near_binary[place - 2].after,
                             name) < PATH_MAX;
}

struct elf_file *debug_link_open(const struct debug_link *link, const char *binary)
{
    char path[PATH_MAX];
    for (unsigned place = 0; place < DEBUG_LINK_PLACES; place++) {
        CLEANUP(elf_file_free_pointer) struct elf_file *candidate = NULL;
        if (debug_link_path(link, binary, place, path) &&
            elf_file_open_path(path, &candidate) == 0 && debug_link_matches(link, candidate))
            return TAKE_POINTER(candidate);
    }
    return NULL;
}
