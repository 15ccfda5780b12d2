#include "client/read/names.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "client/read/budget.h"
#include "client/read/cgroup_path.h"
#include "client/read/demangle.h"
#include "lib/elf/source_lines.h"

#define WEIGHT_OF_ENTRY 96 /* with its share of tables, and what malloc adds */

void names_release(struct names *names)
{
    ARRAY_FOR_EACH(function, &names->functions)
        free(*function);
    ARRAY_FOR_EACH(process, &names->processes)
        free(*process);
    ARRAY_FOR_EACH(lines, &names->lines)
        free(*lines);
    ARRAY_FREE(&names->lines);
    dictionary_free(&names->line_keys);
    ARRAY_FREE(&names->functions);
    ARRAY_FREE(&names->processes);
    ARRAY_FREE(&names->demangled);
    map_free(&names->function_by_name);
    dictionary_free(&names->texts);
    dictionary_free(&names->mangled);
    dictionary_free(&names->process_keys);
}

uint64_t names_weight(const struct names *names)
{
    const uint64_t entries = names->texts.entries.count + names->mangled.entries.count +
                             names->functions.count + 2 * names->processes.count +
                             names->lines.count;
    return entries * WEIGHT_OF_ENTRY + names->texts.bytes_held + names->mangled.bytes_held +
           2 * (uint64_t)names->line_keys.bytes_held;
}

const char *names_text(struct names *names, const char *text)
{
    return dictionary_intern(&names->texts, text);
}

static const char *readable_name(struct names *names, const char *raw_name)
{
    if (raw_name[0] != '_')
        return names_text(names, raw_name);
    const size_t length = strlen(raw_name);
    const uint32_t known = dictionary_find(&names->mangled, raw_name, length);
    if (known != MAP_MISSING)
        return names->demangled.items[known];

    char demangled[DEMANGLED_MAX_SIZE];
    if (!demangle(raw_name, demangled))
        return names_text(names, raw_name);
    const char *name = names_text(names, demangled);
    if (!name || !ARRAY_RESERVE(&names->demangled, 1) ||
        dictionary_add(&names->mangled, raw_name, length) == MAP_MISSING)
        return NULL;
    return names->demangled.items[names->demangled.count++] = name;
}

static const struct function *keep_function(struct names *names, struct function wanted,
                                            uint64_t key, uint32_t subkey)
{
    wanted.index = (uint32_t)names->functions.count;
    struct function *function = malloc(sizeof *function);
    if (!function || !ARRAY_RESERVE(&names->functions, 1) ||
        !map_put(&names->function_by_name, key, subkey, wanted.index)) {
        free(function);
        return NULL;
    }
    *function = wanted;
    return names->functions.items[names->functions.count++] = function;
}

const struct function *names_function(struct names *names, const char *raw_name, const char *dso,
                                      bool in_kernel)
{
    struct function wanted = {.in_kernel = in_kernel};
    if (raw_name && !(wanted.name = readable_name(names, raw_name)))
        return NULL;
    uint32_t place = in_kernel;
    if (dso) {
        const uint32_t number = dictionary_add(&names->texts, dso, strlen(dso));
        if (number == MAP_MISSING)
            return NULL;
        wanted.dso = (const char *)dictionary_at(&names->texts, number)->data;
        place += 2 * (number + 1);
    }
    const uint32_t known = map_get(&names->function_by_name, (uintptr_t)wanted.name, place);
    return known != MAP_MISSING ? names->functions.items[known]
                                : keep_function(names, wanted, (uintptr_t)wanted.name, place);
}

const struct function *names_runtime_function(struct names *names, const char *name,
                                              const char *file, const char *module)
{
    const struct function *function =
        names_function(names, name, file && strchr(file, '/') ? file : module, false);
    if (!function || function->runtime)
        return function;
    char runtime[32];
    const char *inside = module + (*module == '[');
    snprintf(runtime, sizeof runtime, "%.*s", (int)strcspn(inside, "]"), inside);
    names->functions.items[function->index]->runtime = names_text(names, runtime);
    return function->runtime ? function : NULL;
}

const struct function *names_unnamed_function(struct names *names, const struct function *file_rest,
                                              uint64_t offset)
{
    /* Counted from the top, so that it meets no key of a named one. */
    const uint32_t place = UINT32_MAX - file_rest->index;
    const uint32_t known = map_get(&names->function_by_name, offset, place);
    if (known != MAP_MISSING)
        return names->functions.items[known];
    char label[NAME_MAX + 24];
    snprintf(label, sizeof label, "%.*s+0x%" PRIx64, NAME_MAX, names_short_path(file_rest->dso),
             offset);
    struct function wanted = *file_rest;
    wanted.file_rest = file_rest;
    return (wanted.label = names_text(names, label)) ? keep_function(names, wanted, offset, place)
                                                     : NULL;
}

static bool describe_line(struct names *names, const struct source_position *position,
                          struct code_line *line)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    source_position_put_path(position, &text);
    *line = (struct code_line){.number = position->line};
    if (text.failed || !*position->file)
        return !text.failed;
    line->file = names_text(names, (const char *)text.data);
    text.size--;
    buffer_printf(&text, ":%" PRIu32, position->line);
    return line->file && !text.failed && (line->place = names_text(names, (const char *)text.data));
}

const struct code_lines *names_lines(struct names *names, const struct source_chain *chain,
                                     uint64_t monitors, const char *dso, bool is_of_runtime)
{
    const size_t count = names->hides_inlined ? 1 : chain->depth;
    const size_t size = count * sizeof(struct code_line);
    CLEANUP(free_pointer) struct code_lines *lines = malloc(sizeof *lines + size);
    if (!lines || !ARRAY_RESERVE(&names->lines, 1))
        return NULL;
    lines->inlined_count = count - 1;
    for (size_t i = 0; i < count; i++) {
        const struct source_position *position = &chain->positions[chain->depth - count + i];
        struct code_line *line = &lines->items[i];
        if (!describe_line(names, position, line) ||
            (i + 1 < count &&
             (!(line->raw_name = names_text(names, position->function)) ||
              !(line->inlined =
                    is_of_runtime
                        ? names_runtime_function(names, position->function, line->file, dso)
                        : names_function(names, position->function, dso, false)))))
            return NULL;
        line->holds_monitor = monitors >> (chain->depth - count + i) & 1;
    }
    const uint32_t number = dictionary_add(&names->line_keys, lines->items, size);
    if (number == names->lines.count)
        names->lines.items[names->lines.count++] = TAKE_POINTER(lines);
    return number == MAP_MISSING ? NULL : names->lines.items[number];
}

static bool keep_unless_empty(struct names *names, const char *text, const char **kept)
{
    return !text || !*text || (*kept = names_text(names, text));
}

static struct process_info *new_process(struct names *names, struct process_info known)
{
    struct cgroup_names parts;
    cgroup_path_parse(known.cgroup ? known.cgroup : "", &parts);
    if (!keep_unless_empty(names, parts.unit, &known.unit) ||
        !keep_unless_empty(names, parts.container, &known.container) ||
        !keep_unless_empty(names, parts.pod, &known.pod))
        return NULL;
    struct process_info *process = malloc(sizeof *process);
    if (process)
        *process = known;
    return process;
}

const struct process_info *names_process(struct names *names, const struct module_note *executable,
                                         const struct process_note *note, const char *remark)
{
    struct process_info wanted = {.parent_pid = note->parent};
    char build_id[BUILD_ID_TEXT_SIZE] = "";
    if (executable)
        names_format_build_id(executable->build_id, build_id);
    if (!keep_unless_empty(names, executable ? executable->path : "", &wanted.executable) ||
        !keep_unless_empty(names, build_id, &wanted.build_id) ||
        !keep_unless_empty(names, note->cgroup, &wanted.cgroup))
        return NULL;
    wanted.cpu_cgroup = wanted.memory_cgroup = wanted.cgroup;
    if (!keep_unless_empty(names, note->cpu_cgroup, &wanted.cpu_cgroup) ||
        !keep_unless_empty(names, note->memory_cgroup, &wanted.memory_cgroup) ||
        !keep_unless_empty(names, note->script, &wanted.script) ||
        !keep_unless_empty(names, note->parent_name, &wanted.parent) ||
        !keep_unless_empty(names, note->arguments, &wanted.arguments) ||
        !keep_unless_empty(names, remark, &wanted.remark))
        return NULL;
    const uint32_t known = dictionary_find(&names->process_keys, &wanted, sizeof wanted);
    if (known != MAP_MISSING)
        return names->processes.items[known];

    struct process_info *process = new_process(names, wanted);
    if (!process || !ARRAY_RESERVE(&names->processes, 1) ||
        dictionary_add(&names->process_keys, &wanted, sizeof wanted) == MAP_MISSING) {
        free(process);
        return NULL;
    }
    return names->processes.items[names->processes.count++] = process;
}

void names_format_build_id(struct bytes build_id, char text[BUILD_ID_TEXT_SIZE])
{
    for (size_t i = 0; i < MIN(build_id.size, BUILD_ID_TEXT_SIZE / 2); i++) {
        *text++ = "0123456789abcdef"[build_id.data[i] >> 4];
        *text++ = "0123456789abcdef"[build_id.data[i] & 15];
    }
    *text = '\0';
}

const char *names_short_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash && slash[1] && path[0] == '/' && path[1] != '/' ? slash + 1 : path;
}
