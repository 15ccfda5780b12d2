#include "client/read/symbol_files.h"

#include <fcntl.h>
#include <gelf.h>
#include <xxhash.h>

#include "client/cli/text.h"
#include "client/read/file_walk.h"
#include "client/read/names.h"
#include "lib/base/cleanup.h"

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
    elf_function_table *table; /* once it is loaded */
};

/* Leaves `file` NULL unless it is a readable ELF file. */
static int open_elf(const char *path, struct elf_file **file)
{
    CLEANUP(close_descriptor) int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return descriptor >= 0 && elf_file_open(descriptor, file, NULL) == -ENOMEM ? -ENOMEM : 0;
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
    struct elf_file *first = NULL;
    const int result = file->differ[role] ? 0 : open_elf(file->paths[role], &first);
    file->differ[role] |= first && fingerprint(first) != fingerprint(elf);
    elf_file_free(first);
    return result;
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

int symbol_files_index(struct symbol_files *files, const struct word_list *directories,
                       struct error *error)
{
    ARRAY_FOR_EACH(directory, directories) {
        const int result = file_walk(*directory, index_file, files, error);
        if (result < 0)
            return error_prefix(error, result, "--symbols");
    }
    return 0;
}

void symbol_files_release(struct symbol_files *files)
{
    ARRAY_FOR_EACH(file, &files->files) {
        if (file->table)
            ARRAY_FREE(file->table);
        free(file->table);
        for (int role = 0; role < ROLES; role++) {
            free(file->paths[role]);
            elf_file_free(file->opened[role]);
        }
    }
    ARRAY_FREE(&files->files);
    dictionary_free(&files->keys);
}

static int load(struct symbol_file *file)
{
    if (!(file->table = calloc(1, sizeof *file->table)))
        return -ENOMEM;
    for (int role = 0; role < ROLES; role++)
        if (file->paths[role] && !file->differ[role] &&
            open_elf(file->paths[role], &file->opened[role]) < 0)
            return -ENOMEM;
    const struct elf_file *binary = file->opened[BINARY], *debug = file->opened[DEBUG_FILE];
    if (!binary && !debug)
        return 0;
    const int result =
        elf_function_table_load(file->table, binary ? binary : debug, binary ? debug : NULL);
    return result == -ENOMEM ? result : 0;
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

int symbol_files_functions(struct symbol_files *files, const struct module_note *module,
                           const elf_function_table **table)
{
    *table = NULL;
    struct symbol_file *shared = NULL;
    int result = files->files.count > 0 ? find(files, module->build_id, NULL, &shared) : 0;
    struct symbol_file *file = shared;
    if (shared && is_ambiguous(shared))
        result = find(files, module->build_id, module->path, &file);
    if (file && !is_ambiguous(file)) {
        result = file->table ? 0 : load(file);
        *table = file->table;
    } else if (shared && result == 0 && !shared->was_refused) {
        shared->was_refused = true;
        text_warn("--symbols holds different programs with the build id of %s: give the right one "
                  "alone, and select its processes",
                  module->path);
    }
    return result;
}
