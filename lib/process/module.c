#include "lib/process/module.h"

#include <limits.h>
#include <search.h>
#include <xxhash.h>

#define DELETED_SUFFIX " (deleted)"

static int compare_keys(const void *left, const void *right)
{
    return COMPARE(((const struct module *)left)->file.key,
                   ((const struct module *)right)->file.key);
}

static void destroy(void *pointer)
{
    struct module *module = pointer;
    symbol_cache_free(&module->cache);
    source_cache_free(&module->sources);
    ARRAY_FREE(&module->wanted);
    free(module->file.path);
    free(module);
}

static uint64_t key_of(const struct code_file *file, const char *path, uint64_t instance)
{
    const struct file_identity *identity = &file->identity;
    const uint64_t numbers[] = {
        file->kind,           instance,
        identity->device,     identity->inode,
        identity->generation, XXH3_64bits(identity->build_id.data, identity->build_id.size)};
    return XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(numbers, sizeof numbers));
}

struct module *module_get(struct module_table *table, enum module_kind kind, const char *path,
                          const struct file_identity *identity, uint64_t instance)
{
    struct module wanted = {.table = table, .references = 1, .file.kind = kind};
    if (identity) {
        wanted.file.identity = *identity;
        wanted.build_id = identity->build_id;
    }
    wanted.file.key = key_of(&wanted.file, path, instance);
    struct module *const *found = tfind(&wanted, &table->tree, compare_keys);
    if (found)
        return module_hold(*found);

    struct module *module = malloc(sizeof *module);
    if (!module)
        return NULL;
    *module = wanted;
    module->file.path = strdup(path);
    if (module->file.path && tsearch(module, &table->tree, compare_keys))
        return module;
    destroy(module);
    return NULL;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* A JIT shares a memfd with the mapping that it writes through. A program in one is private. */
bool module_is_anonymous(const struct mapped_code *line)
{
    const char *path = line->path;
    return path[0] != '/' || starts_with(path, ANONYMOUS_PATH) || starts_with(path, "/dev/zero") ||
           starts_with(path, "/anon_hugepage") || starts_with(path, "/SYSV") ||
           (starts_with(path, "/memfd:") && line->is_shared);
}

struct module *module_get_mapped(struct module_table *table, const struct mapped_code *line,
                                 uint64_t instance)
{
    const char *path = line->path;
    /* A 32-bit process has a vDSO of its own kind. */
    if (strcmp(path, "[vdso]") == 0)
        return module_get(table, MODULE_VDSO, path, &line->identity, line->start <= UINT32_MAX);
    if (module_is_anonymous(line))
        return module_get(table, MODULE_ANONYMOUS, ANONYMOUS_PATH, NULL, line->is_data);

    char plain[PATH_MAX];
    const size_t length = strlen(path), suffix = strlen(DELETED_SUFFIX);
    if (length > suffix && length < sizeof plain &&
        strcmp(path + length - suffix, DELETED_SUFFIX) == 0) {
        *(char *)mempcpy(plain, path, length - suffix) = '\0';
        path = plain;
    }
    return module_get(table, MODULE_FILE, path, &line->identity, instance);
}

struct module *module_hold(struct module *module)
{
    if (module)
        module->references++;
    return module;
}

void module_drop(struct module *module)
{
    if (!module || --module->references > 0)
        return;
    tdelete(module, &module->table->tree, compare_keys);
    destroy(module);
}

void module_table_free(struct module_table *table)
{
    tdestroy(table->tree, destroy);
    table->tree = NULL;
}
