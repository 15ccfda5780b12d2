#include "client/read/symbol_files.h"

#include <xxhash.h>

#include "client/cli/text.h"
#include "client/read/debuginfod.h"
#include "client/read/file_walk.h"
#include "lib/elf/debug_link.h"
#include "lib/elf/source_lines.h"

enum {
    BINARY,
    DEBUG_FILE,
    ROLES
};

struct symbol_file {
    char *paths[ROLES];
    struct elf_file *opened[ROLES];
    bool differ[ROLES]; /* other programs have the same key */
    bool was_refused;
    bool is_loaded;
    elf_function_table functions;
    struct elf_file *shared; /* what dwz has moved out of the debug file */
    struct source_lines *origin;
    struct map line_by_offset; /* the subkey tells apart the paths that one build has */
    ARRAY(const struct code_lines *) lines;
};

/* Leaves `file` NULL unless it is a readable ELF file. */
static int open_elf(const char *path, struct elf_file **file)
{
    return elf_file_open_path(path, file) == -ENOMEM ? -ENOMEM : 0;
}

/* Equal for copies of one file, and for an unstripped file and its debug file. */
static uint64_t fingerprint(const struct elf_file *file)
{
    Elf *elf = elf_file_handle(file);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_SYMTAB)
            continue;
        uint64_t sum = 0;
        GElf_Sym symbol;
        for (int i = 0; gelf_getsym(elf_getdata(section, NULL), i, &symbol); i++) {
            const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
            if (name && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
                sum += XXH3_64bits_withSeed(name, strlen(name), symbol.st_value);
        }
        return sum;
    }
    size_t size = 0;
    const char *contents = elf_rawfile(elf, &size);
    return XXH3_64bits(contents, contents ? size : 0);
}

/* Files are kept under their build id alone, and under that with their name. */
static void put_key(struct buffer *key, struct bytes build_id, const char *path)
{
    buffer_put_sized(key, build_id.data, build_id.size);
    const char *name = path ? names_short_path(path) : "";
    const char *suffix = strrchr(name, '.');
    buffer_put(key, name,
               suffix && strcmp(suffix, ".debug") == 0 ? (size_t)(suffix - name) : strlen(name));
}

static int remember(struct symbol_files *files, const struct elf_file *elf, const char *path,
                    bool by_name)
{
    CLEANUP(buffer_free) struct buffer key = {0};
    put_key(&key, elf_file_build_id(elf), by_name ? path : NULL);
    if (key.failed || !ARRAY_RESERVE(&files->files, 1))
        return -ENOMEM;
    const uint32_t number = dictionary_add(&files->keys, key.data, key.size);
    if (number == MAP_MISSING)
        return -ENOMEM;
    if (number == files->files.count)
        files->files.items[files->files.count++] = (struct symbol_file){0};
    struct symbol_file *file = &files->files.items[number];
    const int role = elf_file_has_section(elf, ".symtab") ? DEBUG_FILE : BINARY;
    if (!file->paths[role])
        return (file->paths[role] = strdup(path)) ? 0 : -ENOMEM;
    CLEANUP(elf_file_free_pointer) struct elf_file *first = NULL;
    const int result = file->differ[role] ? 0 : open_elf(file->paths[role], &first);
    file->differ[role] |= first && fingerprint(first) != fingerprint(elf);
    /* Of two with the same symbols, the one without DWARF is the binary. */
    if (!first || file->differ[role] || role == BINARY || elf_file_has_dwarf(first) ||
        !elf_file_has_dwarf(elf))
        return result;
    free(file->paths[BINARY]);
    file->paths[BINARY] = file->paths[DEBUG_FILE];
    return (file->paths[DEBUG_FILE] = strdup(path)) ? 0 : -ENOMEM;
}

static int index_file(void *context, const char *path, bool was_named, int problem,
                      struct error *error)
{
    (void)was_named;
    struct elf_file *elf = NULL;
    int result = problem ? 0 : open_elf(path, &elf);
    if (elf && elf_file_build_id(elf).size > 0 &&
        (result = remember(context, elf, path, false)) == 0)
        result = remember(context, elf, path, true);
    elf_file_free(elf);
    return result < 0 ? error_no_memory(error) : 0;
}

int symbol_files_index(struct symbol_files *files, const struct selection *selection,
                       struct error *error)
{
    files->servers = debuginfod_new(selection->debuginfod_wait);
    ARRAY_FOR_EACH(directory, &selection->symbol_directories) {
        const int result = file_walk(*directory, index_file, files, error);
        if (result < 0)
            return error_prefix(error, result, "--symbols");
    }
    return 0;
}

static void release_file(struct symbol_file *file)
{
    ARRAY_FREE(&file->functions);
    ARRAY_FREE(&file->lines);
    map_free(&file->line_by_offset);
    source_lines_free(file->origin);
    elf_file_free(file->shared);
    for (int role = 0; role < ROLES; role++) {
        free(file->paths[role]);
        elf_file_free(file->opened[role]);
    }
}

void symbol_files_release(struct symbol_files *files)
{
    ARRAY_FOR_EACH(file, &files->files)
        release_file(file);
    ARRAY_FOR_EACH(file, &files->fetched) {
        release_file(*file);
        free(*file);
    }
    ARRAY_FREE(&files->files);
    ARRAY_FREE(&files->fetched);
    dictionary_free(&files->keys);
    dictionary_free(&files->asked);
    debuginfod_free(files->servers);
}

static int find(const struct symbol_files *files, struct bytes build_id, const char *path,
                struct symbol_file **file)
{
    CLEANUP(buffer_free) struct buffer key = {0};
    put_key(&key, build_id, path);
    const uint32_t number =
        key.failed ? MAP_MISSING : dictionary_find(&files->keys, key.data, key.size);
    *file = number == MAP_MISSING ? NULL : &files->files.items[number];
    return key.failed ? -ENOMEM : 0;
}

static bool is_ambiguous(const struct symbol_file *file)
{
    return file->differ[file->paths[DEBUG_FILE] ? DEBUG_FILE : BINARY];
}

static int open_shared(struct symbol_files *files, const struct elf_file *dwarf, const char *path,
                       struct elf_file **shared)
{
    struct debug_link link;
    struct symbol_file *given;
    if (!debug_link_shared_by(dwarf, &link))
        return 0;
    if (find(files, link.build_id, NULL, &given) < 0)
        return -ENOMEM;
    if (given && given->paths[BINARY])
        return open_elf(given->paths[BINARY], shared);
    if ((*shared = debug_link_open(&link, path)) || !files->servers)
        return 0;
    CLEANUP(free_pointer)
    char *fetched = debuginfod_fetch(files->servers, link.build_id, link.name);
    return fetched ? open_elf(fetched, shared) : 0;
}

static int load(struct symbol_files *files, struct symbol_file *file)
{
    file->is_loaded = true;
    for (int role = 0; role < ROLES; role++)
        if (file->paths[role] && !file->differ[role] &&
            open_elf(file->paths[role], &file->opened[role]) < 0)
            return -ENOMEM;
    const struct elf_file *binary = file->opened[BINARY], *debug = file->opened[DEBUG_FILE];
    const struct elf_file *layout = binary ? binary : debug;
    const int role = debug ? DEBUG_FILE : BINARY;
    if (!layout)
        return 0;
    if (elf_function_table_load(&file->functions, layout, binary ? debug : NULL) < 0 ||
        open_shared(files, file->opened[role], file->paths[role], &file->shared) < 0)
        return -ENOMEM;
    const struct elf_file *dwarf =
        elf_file_has_dwarf(file->opened[role]) ? file->opened[role] : NULL;
    return (file->origin = source_lines_new(layout, dwarf, file->shared)) ? 0 : -ENOMEM;
}

/* Sets `is_refused` if several files claim to be the module's. */
static int find_given(struct symbol_files *files, const struct module_note *module,
                      struct symbol_file **file, bool *is_refused)
{
    struct symbol_file *same_id = NULL;
    int result = files->files.count > 0 ? find(files, module->build_id, NULL, &same_id) : 0;
    *file = same_id;
    if (same_id && is_ambiguous(same_id))
        result = find(files, module->build_id, module->path, file);
    *is_refused = result == 0 && same_id && (!*file || is_ambiguous(*file));
    if (!*is_refused)
        return result;
    *file = NULL;
    if (!same_id->was_refused)
        text_warn("--symbols holds different programs with the build id of %s: give the right one "
                  "alone, and select its processes",
                  module->path);
    same_id->was_refused = true;
    return 0;
}

/* Leaves `file` alone unless a server has one. */
static int fetch(struct symbol_files *files, const struct module_note *module,
                 struct symbol_file **file)
{
    const struct bytes id = module->build_id;
    uint32_t number = dictionary_find(&files->asked, id.data, id.size);
    if (number == MAP_MISSING) {
        CLEANUP(free_pointer) struct symbol_file *new = calloc(1, sizeof *new);
        if (!new || !ARRAY_RESERVE(&files->fetched, 1) ||
            (number = dictionary_add(&files->asked, id.data, id.size)) == MAP_MISSING)
            return -ENOMEM;
        new->paths[DEBUG_FILE] = debuginfod_fetch(files->servers, id, module->path);
        CLEANUP(elf_file_free_pointer) struct elf_file *elf = NULL;
        if (new->paths[DEBUG_FILE] &&
            (elf_file_open_path(new->paths[DEBUG_FILE], &elf) < 0 ||
             !debug_link_matches(&(struct debug_link){.build_id = id}, elf))) {
            text_warn("debuginfod: what a server gave for %s is not its debug file", module->path);
            free(TAKE_POINTER(new->paths[DEBUG_FILE]));
        }
        files->fetched.items[files->fetched.count++] = TAKE_POINTER(new);
    }
    if (files->fetched.items[number]->paths[DEBUG_FILE])
        *file = files->fetched.items[number];
    return 0;
}

int symbol_files_find(struct symbol_files *files, const struct module_note *module,
                      struct symbol_file **file)
{
    bool is_refused;
    int result = find_given(files, module, file, &is_refused);
    if (result == 0 && files->servers && !is_refused && !(*file && (*file)->paths[DEBUG_FILE]) &&
        module->build_id.size > 0 && !build_id_is_derived(module->build_id))
        result = fetch(files, module, file);
    return result == 0 && *file && !(*file)->is_loaded ? load(files, *file) : result;
}

const struct elf_function *symbol_file_function(const struct symbol_file *file, uint64_t offset)
{
    return elf_function_table_find(&file->functions, offset);
}

int symbol_file_lines(struct symbol_file *file, struct names *names, const char *dso,
                      uint64_t offset, const struct code_lines **lines)
{
    const uint32_t path = dictionary_add(&names->texts, dso, strlen(dso));
    const uint32_t known = map_get(&file->line_by_offset, offset, path);
    *lines = known == MAP_MISSING ? NULL : file->lines.items[known];
    if (known != MAP_MISSING || !file->origin)
        return 0;
    struct source_chain chain;
    source_lines_find(file->origin, offset, &chain);
    return path != MAP_MISSING &&
                   (chain.depth == 0 || (*lines = names_lines(names, &chain, 0, dso, false))) &&
                   ARRAY_PUSH(&file->lines, *lines) &&
                   map_put(&file->line_by_offset, offset, path, (uint32_t)file->lines.count - 1)
               ? 0
               : -ENOMEM;
}
