#include "client/read/symbol_files.h"

#include <fcntl.h>

#include "client/read/file_walk.h"
#include "lib/base/cleanup.h"

enum {
    BINARY,
    DEBUG_FILE,
    ROLES
};

struct symbol_file {
    char *paths[ROLES];
    struct elf_file *opened[ROLES];
    elf_function_table *table; /* once it is loaded */
};

/* Leaves `file` NULL unless it is a readable ELF file. */
static int open_elf(const char *path, struct elf_file **file)
{
    CLEANUP(close_descriptor) int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return descriptor >= 0 && elf_file_open(descriptor, file, NULL) == -ENOMEM ? -ENOMEM : 0;
}

static int remember(struct symbol_files *files, const struct elf_file *elf, const char *path)
{
    const struct bytes id = elf_file_build_id(elf);
    if (id.size == 0)
        return 0;
    if (!ARRAY_RESERVE(&files->files, 1))
        return -ENOMEM;
    const uint32_t number = dictionary_add(&files->build_ids, id.data, id.size);
    if (number == MAP_MISSING)
        return -ENOMEM;
    if (number == files->files.count)
        files->files.items[files->files.count++] = (struct symbol_file){0};
    const int role = elf_file_has_section(elf, ".symtab") ? DEBUG_FILE : BINARY;
    char **kept = &files->files.items[number].paths[role];
    return *kept || (*kept = strdup(path)) ? 0 : -ENOMEM;
}

static int index_file(void *context, const char *path, bool was_named, int problem,
                      struct error *error)
{
    (void)was_named;
    struct elf_file *elf = NULL;
    int result = problem ? 0 : open_elf(path, &elf);
    if (elf)
        result = remember(context, elf, path);
    elf_file_free(elf);
    return result < 0 ? error_no_memory(error) : 0;
}

int symbol_files_index(struct symbol_files *files, const struct text_list *directories,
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
    dictionary_free(&files->build_ids);
}

static int load(struct symbol_file *file)
{
    if (!(file->table = calloc(1, sizeof *file->table)))
        return -ENOMEM;
    for (int role = 0; role < ROLES; role++)
        if (file->paths[role] && open_elf(file->paths[role], &file->opened[role]) < 0)
            return -ENOMEM;
    const struct elf_file *binary = file->opened[BINARY], *debug = file->opened[DEBUG_FILE];
    if (!binary && !debug)
        return 0;
    const int result =
        elf_function_table_load(file->table, binary ? binary : debug, binary ? debug : NULL);
    return result == -ENOMEM ? result : 0;
}

int symbol_files_functions(struct symbol_files *files, struct bytes build_id,
                           const elf_function_table **table)
{
    *table = NULL;
    if (files->files.count == 0)
        return 0;
    const uint32_t number = dictionary_find(&files->build_ids, build_id.data, build_id.size);
    if (number == MAP_MISSING)
        return 0;
    struct symbol_file *file = &files->files.items[number];
    const int result = file->table ? 0 : load(file);
    *table = file->table;
    return result;
}
