#include "client/import/binaries.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/elf/debug_link.h"
#include "lib/elf/kallsyms.h"

enum {
    MAX_KALLSYMS_SIZE = 256 << 20,
    MAX_NOTES_SIZE = 1 << 20,
    LAST_SYMBOL_SIZE = 4096,
};

struct path {
    char text[PATH_MAX];
};

void binaries_release(struct binaries *binaries)
{
    for (size_t i = 0; binaries->items && i < binaries->history->modules.count; i++) {
        ARRAY_FREE(&binaries->items[i].functions);
        elf_file_free(binaries->items[i].file);
        elf_file_free(binaries->items[i].debug);
    }
    free(binaries->items);
    dictionary_free(&binaries->names);
}

static bool is_same_id(struct bytes one, struct bytes other)
{
    /* perf keeps only the start of a long one. */
    return one.size > 0 &&
           MIN(one.size, PERF_BUILD_ID_SIZE) == MIN(other.size, PERF_BUILD_ID_SIZE) &&
           memcmp(one.data, other.data, MIN(one.size, other.size)) == 0;
}

static struct path by_build_id(const char *root, const char *directory, struct bytes id,
                               const char *ending)
{
    char hex[2 * PERF_BUILD_ID_SIZE + 1] = {0};
    for (size_t i = 0; i < MIN(id.size, PERF_BUILD_ID_SIZE); i++)
        snprintf(hex + 2 * i, 3, "%02x", id.data[i]);
    struct path path = {0};
    if (root && id.size > 0)
        snprintf(path.text, sizeof path.text, "%s/%s/.build-id/%.2s/%s%s", root, directory, hex,
                 hex + 2, ending);
    return path;
}

/* Where `perf record` and `perf archive` put their copies. */
static struct path in_cache(struct bytes id, const char *ending)
{
    return by_build_id(getenv("HOME"), ".debug", id, ending);
}

static bool is_this_host(const struct perf_header *header)
{
    struct utsname host;
    return header->host_name && header->release && uname(&host) == 0 &&
           strcmp(host.nodename, header->host_name) == 0 &&
           strcmp(host.release, header->release) == 0;
}

static int open_elf(const char *path, struct bytes id, struct elf_file **file)
{
    if (*file)
        return 0;
    const int result = elf_file_open_path(path, file);
    if (*file && id.size > 0 && !is_same_id(id, elf_file_build_id(*file)))
        elf_file_free(TAKE_POINTER(*file));
    return result == -ENOMEM ? result : 0;
}

static bool is_unchanged(const struct binaries *binaries, const struct history_module *module)
{
    struct stat status;
    return stat(module->note.path, &status) == 0 && status.st_ctime <= binaries->written &&
           (module->inode ? module->inode == status.st_ino : binaries->header->host_name != NULL) &&
           (!binaries->header->host_name || is_this_host(binaries->header));
}

static int find_file(const struct binaries *binaries, const struct history_module *module,
                     struct binary *binary)
{
    struct bytes id = module->note.build_id;
    const bool is_file = module->note.kind == MODULE_FILE;
    int result = 0;
    if (is_file && (id.size > 0 || is_unchanged(binaries, module)))
        result = open_elf(module->note.path, id, &binary->file);
    if (result == 0)
        result = open_elf(in_cache(id, is_file ? "/elf" : "/vdso").text, id, &binary->file);
    if (result < 0 || !binary->file)
        return result;
    struct debug_link link;
    if (debug_link_is_needed(binary->file) && debug_link_of(binary->file, &link))
        binary->debug = debug_link_open(&link, module->note.path);
    result = elf_function_table_load(&binary->functions, binary->file, binary->debug);
    return result == -ENOMEM ? result : 0;
}

static bool is_running_kernel(const struct binaries *binaries, struct bytes id)
{
    CLEANUP(buffer_free) struct buffer notes = {0};
    if (id.size == 0)
        return is_this_host(binaries->header);
    return io_read_file("/sys/kernel/notes", MAX_NOTES_SIZE, &notes) == 0 &&
           is_same_id(id, notes_find_build_id(buffer_bytes(&notes)));
}

/* Gives each function its size, drops other symbols and aliases, and moves all by `shift`. */
static void finish_kernel_table(elf_function_table *table, uint64_t shift)
{
    ARRAY_SORT(table, elf_function_compare);
    size_t kept = 0;
    for (size_t i = 0, next; i < table->count; i = next) {
        struct elf_function function = table->items[i];
        for (next = i + 1; next < table->count && table->items[next].offset == function.offset;)
            if (!function.name[0])
                function = table->items[next++];
            else
                next++;
        function.size =
            next < table->count ? table->items[next].offset - function.offset : LAST_SYMBOL_SIZE;
        function.offset += shift;
        if (function.name[0])
            table->items[kept++] = function;
    }
    table->count = kept;
}

static int find_kernel(struct binaries *binaries, const struct history_module *kernel,
                       elf_function_table *table)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const struct bytes id = kernel->note.build_id;
    const struct path cached = in_cache(id, "/kallsyms");
    const int result = io_read_file(
        is_running_kernel(binaries, id) ? "/proc/kallsyms" : cached.text, MAX_KALLSYMS_SIZE, &text);
    if (result < 0)
        return result == -ENOMEM ? result : 0;

    /* The kernel may lie elsewhere in this boot, and then nothing is known of its modules. */
    uint64_t landmark = 0;
    char *rest = (char *)text.data;
    for (char *row; (row = strsep(&rest, "\n"));) {
        struct kallsyms_line line;
        if (!kallsyms_parse_line(row, &line) || line.address == 0)
            continue;
        if (!line.owner[0] && strcmp(line.name, kernel->landmark) == 0)
            landmark = line.address;
        if (line.owner[0] && landmark != kernel->landmark_address)
            continue;
        const struct elf_function function = {
            .offset = line.address,
            .name = dictionary_intern(&binaries->names, line.is_code ? line.name : ""),
            .binding = line.is_global ? STB_GLOBAL : STB_LOCAL};
        if (!function.name || !ARRAY_PUSH(table, function))
            return -ENOMEM;
    }
    if (!landmark || !kernel->landmark_address)
        table->count = 0;
    finish_kernel_table(table, kernel->landmark_address - landmark);
    return 0;
}

const struct binary *binaries_get(struct binaries *binaries, uint32_t module_id)
{
    const struct history *history = binaries->history;
    if (!binaries->items &&
        !(binaries->items = calloc(history->modules.count, sizeof *binaries->items)))
        return NULL;
    const struct history_module *module = &history->modules.items[module_id - 1];
    if (module->note.kind == MODULE_KERNEL_MODULE) /* The kernel's table holds theirs too. */
        ARRAY_FOR_EACH(other, &history->modules)
            if (other->note.kind == MODULE_KERNEL) {
                module = other;
                break;
            }
    struct binary *binary = &binaries->items[module->note.id - 1];
    int result = 0;
    if (!binary->is_sought && module->note.kind == MODULE_KERNEL)
        result = find_kernel(binaries, module, &binary->functions);
    else if (!binary->is_sought &&
             (module->note.kind == MODULE_FILE || module->note.kind == MODULE_VDSO))
        result = find_file(binaries, module, binary);
    binary->is_sought = true;
    return result < 0 ? NULL : binary;
}
