#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/formula/set.h"

#define MAX_SETS_IN_TEXT 1024
#define CHOICE_SEPARATORS ", \t"
#define FILE_PATTERN "*.formulas"
#define SYSTEM_DIRECTORY SYSCONFDIR "/perftape/formulas"

static void drop_sets_from(struct formula_library *library, size_t first)
{
    while (library->sets.count > first)
        formula_set_free(library->sets.items[--library->sets.count]);
}

void formula_library_release(struct formula_library *library)
{
    drop_sets_from(library, 0);
    ARRAY_FREE(&library->sets);
}

static const struct formula_set *find_from(const struct formula_library *library, size_t first,
                                           const char *name)
{
    for (size_t i = library->sets.count; i > first; i--)
        if (!strcmp(library->sets.items[i - 1]->name, name))
            return library->sets.items[i - 1];
    return NULL;
}

/* NULL if there is none. */
static const struct formula_set *formula_library_find(const struct formula_library *library,
                                                      const char *name)
{
    return find_from(library, 0, name);
}

static int add_next_set(struct formula_library *library, size_t first, struct scanner *scanner)
{
    const size_t start = scanner->offset;
    if (library->sets.count - first == MAX_SETS_IN_TEXT)
        return scanner_fail(scanner, start, "a file has at most %d sets", MAX_SETS_IN_TEXT);
    if (!ARRAY_RESERVE(&library->sets, 1))
        return error_no_memory(scanner->error);
    struct formula_set *set;
    const int result = formula_set_parse(scanner, &set);
    if (result < 0)
        return result;
    const bool is_repeated = find_from(library, first, set->name);
    library->sets.items[library->sets.count++] = set;
    return is_repeated ? scanner_fail(scanner, start, "set '%s' is defined twice", set->name) : 0;
}

int formula_library_add_text(struct formula_library *library, const char *origin, struct bytes text,
                             struct error *error)
{
    struct scanner scanner = {.origin = origin, .text = text, .error = error};
    const uint8_t *nul = text.size ? memchr(text.data, 0, text.size) : NULL;
    if (nul)
        return scanner_fail(&scanner, (size_t)(nul - text.data),
                            "found a NUL byte, as in UTF-16 or a binary file; save it as UTF-8");

    const size_t first = library->sets.count;
    for (scanner_skip_blanks(&scanner); !scanner_at_end(&scanner); scanner_skip_blanks(&scanner)) {
        const int result =
            scanner_accept(&scanner, ";") ? 0 : add_next_set(library, first, &scanner);
        if (result < 0) {
            drop_sets_from(library, first);
            return result;
        }
    }
    return 0;
}

static int formula_library_add_file(struct formula_library *library, const char *path,
                                    struct error *error)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(path, FORMULA_MAX_FILE_SIZE, &text);
    if (result == -EFBIG)
        return error_set(error, result, "%s is larger than a formula file may be, which is 1 MiB",
                         path);
    if (result < 0)
        return error_set_errno(error, result, "cannot read the formulas in %s", path);
    return formula_library_add_text(library, path, buffer_bytes(&text), error);
}

static int is_formula_file(const struct dirent *entry)
{
    return fnmatch(FILE_PATTERN, entry->d_name, FNM_PERIOD) == 0;
}

static int add_directory(struct formula_library *library, const char *base, const char *below,
                         struct error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", base, below);
    struct dirent **entries;
    const int count = scandir(path, &entries, is_formula_file, alphasort);
    if (count < 0) {
        /* A service often cannot enter the home that its environment names. */
        if (errno == ENOENT || errno == ENOTDIR || errno == EACCES)
            return 0;
        return error_set_errno(error, -errno, "cannot list the formulas in %s", path);
    }
    int result = 0;
    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s%s/%s", base, below, entries[i]->d_name);
        if (result == 0)
            result = formula_library_add_file(library, path, error);
        free(entries[i]);
    }
    free((void *)entries);
    return result;
}

static const char *variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

int formula_library_add_local(struct formula_library *library, struct error *error)
{
    const char *system = variable("PERFTAPE_SYSTEM_FORMULAS");
    const char *config = variable("XDG_CONFIG_HOME"), *home = variable("HOME");
    const int result = add_directory(library, system ? system : SYSTEM_DIRECTORY, "", error);
    if (result < 0)
        return result;
    if (config)
        return add_directory(library, config, "/perftape/formulas", error);
    return home ? add_directory(library, home, "/.config/perftape/formulas", error) : 0;
}

int formula_library_add_built_in(struct formula_library *library, struct error *error)
{
    static const char text[] =
#include "lib/formula/built_in.inc"
        ;
    return formula_library_add_text(library, "built-in",
                                    (struct bytes){(const uint8_t *)text, sizeof text - 1}, error);
}

int formula_library_add_defaults(struct formula_library *library, struct error *error)
{
    const int result = formula_library_add_built_in(library, error);
    return result < 0 ? result : formula_library_add_local(library, error);
}

int formula_library_add_recorded(struct formula_library *library, const char *definitions,
                                 struct error *error)
{
    const struct bytes text = {(const uint8_t *)definitions, definitions ? strlen(definitions) : 0};
    return formula_library_add_text(library, "recorded formulas", text, error);
}

static void list_sets(const struct formula_library *library, size_t first, struct buffer *names)
{
    for (size_t i = first; i < library->sets.count; i++) {
        const struct formula_set *set = library->sets.items[i];
        if (formula_library_find(library, set->name) == set)
            buffer_printf(names, "%s%s", names->size ? ", " : "", set->name);
    }
    if (names->size == 0)
        buffer_printf(names, "none");
}

/* Without a name, the file must have one set. */
static int choose_from_file(struct formula_library *library, const char *path, const char *name,
                            const struct formula_set **set, struct error *error)
{
    const size_t first = library->sets.count;
    const int result = formula_library_add_file(library, path, error);
    if (result < 0)
        return result;
    const struct formula_set *found = name ? find_from(library, first, name) : NULL;
    if (!name && library->sets.count == first + 1)
        found = library->sets.items[first];
    if (found) {
        *set = found;
        return 0;
    }

    CLEANUP(buffer_free) struct buffer names = {0};
    list_sets(library, first, &names);
    if (names.failed)
        return error_no_memory(error);
    if (name)
        return error_set(error, -ENOENT, "%s has no set '%s'; its sets: %s", path, name,
                         (const char *)names.data);
    return error_set(error, -ENOENT, "choose a set with %s:SET; its sets: %s", path,
                     (const char *)names.data);
}

/* Finds "SET", or loads "FILE:SET", or a "FILE" with one set. A message lists the sets known. */
static int formula_library_choose(struct formula_library *library, const char *choice,
                                  const struct formula_set **set, struct error *error)
{
    const struct formula_set *known = formula_library_find(library, choice);
    if (known) {
        *set = known;
        return 0;
    }
    const char *colon = strrchr(choice, ':');
    if (colon && !strchr(colon, '/')) {
        CLEANUP(free_pointer) char *path = strndup(choice, (size_t)(colon - choice));
        return path ? choose_from_file(library, path, colon + 1, set, error)
                    : error_no_memory(error);
    }
    if (strchr(choice, '/') || access(choice, F_OK) == 0)
        return choose_from_file(library, choice, NULL, set, error);

    CLEANUP(buffer_free) struct buffer names = {0};
    list_sets(library, 0, &names);
    if (names.failed)
        return error_no_memory(error);
    return error_set(error, -ENOENT,
                     "there is no formula set '%s'; give FILE:SET, define it in " SYSTEM_DIRECTORY
                     "/" FILE_PATTERN " or ~/.config/perftape/formulas/" FILE_PATTERN
                     ", or choose from: %s",
                     choice, (const char *)names.data);
}

static int append_choice(struct formula_library *library, const char *choice, const char *directory,
                         formula_set_list *sets, struct error *error)
{
    CLEANUP(buffer_free) struct buffer placed = {0};
    if (directory && choice[0] != '/' &&
        (strpbrk(choice, ":/") || !fnmatch(FILE_PATTERN, choice, 0)))
        buffer_printf(&placed, "%s/", directory);
    buffer_printf(&placed, "%s", choice);
    if (placed.failed)
        return error_no_memory(error);
    const struct formula_set *set = NULL;
    const int result = formula_library_choose(library, (const char *)placed.data, &set, error);
    if (result < 0 || !set)
        return result;
    ARRAY_FOR_EACH(listed, sets) {
        if (!strcmp((*listed)->source, set->source))
            return 0;
        if (!strcmp((*listed)->name, set->name))
            return error_set(error, -EINVAL, "two different sets are named '%s'; rename one",
                             set->name);
    }
    return ARRAY_PUSH(sets, set) ? 0 : error_no_memory(error);
}

/* A file's name may itself hold spaces and commas. */
static bool is_one_file(const char *choices)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", choices);
    char *colon = strrchr(path, ':');
    if (colon && !strpbrk(colon, "/" CHOICE_SEPARATORS))
        *colon = '\0';
    return access(path, F_OK) == 0;
}

int formula_library_choose_all(struct formula_library *library, const char *choices,
                               const char *directory, formula_set_list *sets, struct error *error)
{
    if (is_one_file(choices))
        return append_choice(library, choices, directory, sets, error);
    CLEANUP(free_pointer) char *copy = strdup(choices);
    if (!copy)
        return error_no_memory(error);
    int result = 0;
    char *rest = copy;
    for (const char *choice; result == 0 && (choice = strsep(&rest, CHOICE_SEPARATORS));)
        if (*choice)
            result = append_choice(library, choice, directory, sets, error);
    return result;
}
