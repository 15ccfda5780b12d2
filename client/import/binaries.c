#include "client/import/binaries.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/elf/debug_link.h"
#include "lib/elf/kallsyms.h"
#include "lib/elf/vdso.h"
#include "lib/symbols/code_copy.h"
#include "lib/symbols/symbol_search.h"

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
    ARRAY_FOR_EACH(binary, &binaries->sought) {
        call_frames_free(binary->frames);
        source_lines_free(binary->lines);
        elf_file_free(binary->shared);
        elf_file_free(binary->file);
        elf_file_free(binary->debug);
    }
    ARRAY_FREE(&binaries->sought);
    ARRAY_FREE(&binaries->kernel);
    map_free(&binaries->sought_by_key);
    dictionary_free(&binaries->names);
    unwinder_free(binaries->unwinder);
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

static bool is_unchanged(const struct binaries *binaries, const struct code_file *file)
{
    struct stat status;
    return stat(file->path, &status) == 0 && status.st_ctime <= binaries->written &&
           (file->identity.inode ? file->identity.inode == status.st_ino
                                 : binaries->prescan->header.host_name != NULL) &&
           (!binaries->prescan->header.host_name || is_this_host(&binaries->prescan->header));
}

static int open_own_vdso(const struct binaries *binaries, const struct code_file *file,
                         struct elf_file **opened)
{
    const struct bytes id = build_id_bytes(&file->identity.build_id);
    CLEANUP(close_descriptor) int descriptor = vdso_open(file->user.start);
    const int result = descriptor < 0 ? 0 : elf_file_open(descriptor, opened, NULL);
    if (*opened && !(id.size > 0 ? is_same_id(id, elf_file_build_id(*opened))
                                 : is_this_host(&binaries->prescan->header)))
        elf_file_free(TAKE_POINTER(*opened));
    return result == -ENOMEM ? result : 0;
}

static int find_file(const struct binaries *binaries, const struct code_file *file,
                     struct binary *binary)
{
    struct bytes id = build_id_bytes(&file->identity.build_id);
    const bool is_file = file->kind == MODULE_FILE;
    int result = 0;
    if (is_file && (id.size > 0 || is_unchanged(binaries, file)))
        result = open_elf(file->path, id, &binary->file);
    if (result == 0)
        result = open_elf(in_cache(id, is_file ? "/elf" : "/vdso").text, id, &binary->file);
    if (result == 0 && !binary->file && !is_file)
        result = open_own_vdso(binaries, file, &binary->file);
    if (result < 0 || !binary->file)
        return result;
    struct debug_link link;
    if (debug_link_is_needed(binary->file) && debug_link_of(binary->file, &link))
        binary->debug = debug_link_open(&link, file->path);
    return 0;
}

static bool is_running_kernel(const struct binaries *binaries, struct bytes id)
{
    CLEANUP(buffer_free) struct buffer notes = {0};
    if (id.size == 0)
        return is_this_host(&binaries->prescan->header);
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

static int find_kernel(struct binaries *binaries, const struct process_record *kernel)
{
    /* perf ends the kernel's name with a symbol, and gives its address as the offset. */
    const char *landmark_name = kernel->text + strlen(KERNEL_PATH);
    elf_function_table *table = &binaries->kernel;
    CLEANUP(buffer_free) struct buffer text = {0};
    const struct bytes id = build_id_bytes(&kernel->mmap.identity.build_id);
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
        if (!line.owner[0] && strcmp(line.name, landmark_name) == 0)
            landmark = line.address;
        if (line.owner[0] && landmark != kernel->mmap.offset)
            continue;
        const struct elf_function function = {
            .offset = line.address,
            .name = dictionary_intern(&binaries->names, line.is_code ? line.name : ""),
            .binding = line.is_global ? STB_GLOBAL : STB_LOCAL};
        if (!function.name || !ARRAY_PUSH(table, function))
            return -ENOMEM;
    }
    if (!landmark || !kernel->mmap.offset)
        table->count = 0;
    finish_kernel_table(table, kernel->mmap.offset - landmark);
    return 0;
}

static int find_binary(struct binaries *binaries, const struct code_file *file,
                       struct binary **binary)
{
    const uint32_t index = map_get(&binaries->sought_by_key, file->key, 0);
    if (index != MAP_MISSING) {
        *binary = &binaries->sought.items[index];
        return 0;
    }
    const struct binary empty = {.path = dictionary_intern(&binaries->names, file->path),
                                 .is_kernel = file->kind == MODULE_KERNEL ||
                                              file->kind == MODULE_KERNEL_MODULE ||
                                              file->kind == MODULE_BPF,
                                 .has_build_id = file->identity.build_id.size > 0};
    if (!empty.path || !ARRAY_PUSH(&binaries->sought, empty) ||
        !map_put(&binaries->sought_by_key, file->key, 0, (uint32_t)binaries->sought.count - 1))
        return -ENOMEM;
    *binary = &binaries->sought.items[binaries->sought.count - 1];
    return file->kind == MODULE_FILE || file->kind == MODULE_VDSO
               ? find_file(binaries, file, *binary)
               : 0;
}

/* The kernel's table holds the functions of its modules too. */
static int name_in_kernel(struct binaries *binaries, struct symbol_job *job)
{
    const struct process_record *kernel = &binaries->prescan->kernel;
    const int result =
        kernel->text && !binaries->has_sought_kernel ? find_kernel(binaries, kernel) : 0;
    binaries->has_sought_kernel = true;
    buffer_put_sized(&job->reply, NULL, 0);
    const struct elf_function *last = NULL;
    ARRAY_FOR_EACH(address, &job->offsets) {
        const struct elf_function *found = elf_function_table_find(&binaries->kernel, *address);
        if (found && found != last && found->offset + found->size > found->offset)
            reply_put_symbol(&job->reply, &(struct found_symbol){found->offset, found->size,
                                                                 found->name, "", false});
        last = found;
    }
    return result;
}

static int name_in_file(struct binary *binary, struct symbol_job *job)
{
    const struct bytes id = elf_file_build_id(binary->file);
    buffer_put_sized(&job->reply, id.data, id.size);
    if (job->offsets.count == 0)
        return 0;
    const struct elf_file *dwarf =
        binary->debug && elf_file_has_dwarf(binary->debug) ? binary->debug : binary->file;
    struct debug_link link;
    if (!binary->lines && !binary->shared && debug_link_shared_by(dwarf, &link))
        binary->shared = debug_link_open(&link, binary->path);
    if (!binary->lines &&
        !(binary->lines = source_lines_new(binary->file, elf_file_has_dwarf(dwarf) ? dwarf : NULL,
                                           binary->shared)))
        return -ENOMEM;
    symbol_search_sources(binary->lines, job->offsets.items, job->offsets.count, TIME_NEVER,
                          &job->reply);
    return symbol_search_elf(binary->file, binary->debug, false, job->offsets.items,
                             job->offsets.count, &job->reply);
}

struct stack_files {
    struct binaries *binaries;
    const struct machine *machine;
    struct symbol_job *job;
};

static uint64_t key_of_file(void *context, uint32_t index)
{
    const struct stack_files *files = context;
    return files->job->files.items[index].key;
}

static struct call_frames *open_call_frames(void *context, uint32_t index)
{
    const struct stack_files *files = context;
    struct binary *binary;
    if (find_binary(files->binaries, &files->job->files.items[index], &binary) < 0) {
        files->job->result = -ENOMEM;
        return NULL;
    }
    if (binary->file && !binary->is_on_stack)
        binary->frames = call_frames_new(files->machine, binary->file, binary->debug);
    binary->is_on_stack = true;
    return binary->frames;
}

static void unwind(struct binaries *binaries, struct symbol_job *job)
{
    struct stack_files files = {binaries, machine_named(binaries->prescan->header.arch), job};
    const struct unwind_source source = {stack_pool_bytes(job->dumps.pool), job->mappings.items,
                                         key_of_file, open_call_frames, .context = &files};
    if (!binaries->unwinder)
        binaries->unwinder = unwinder_new(files.machine);
    job->result = binaries->unwinder ? 0 : -ENOMEM;
    if (job->result == 0)
        reply_put_stacks(&job->reply, job, binaries->unwinder, &source);
    if (job->result == 0)
        job->result = job->reply.failed ? -ENOMEM : symbol_job_parse_reply(job);
}

void binaries_answer(struct binaries *binaries, struct symbol_job *job)
{
    if (job->kind == JOB_UNWIND) {
        unwind(binaries, job);
        return;
    }
    const struct code_file *file = job->files.items;
    struct binary *binary = NULL;
    job->result = file->kind == MODULE_JIT ? -ENOENT : find_binary(binaries, file, &binary);
    if (job->result < 0)
        return;
    if (file->kind == MODULE_KERNEL || file->kind == MODULE_KERNEL_MODULE)
        job->result = name_in_kernel(binaries, job);
    else if (!binary->file)
        job->result = -ENOENT;
    else if (job->kind == JOB_CODE)
        job->result = code_copy_answer(binary->file, binary->debug, job->limit, &job->reply);
    else
        job->result = name_in_file(binary, job);
    if (job->result == 0)
        job->result = job->reply.failed ? -ENOMEM : symbol_job_parse_reply(job);

    binary->was_wanted |= job->kind == JOB_CODE || job->offsets.count > 0;
    binary->has_names |= job->kind == JOB_CODE && job->result == 0;
    ARRAY_FOR_EACH(symbol, &job->symbols)
        binary->has_names |= *symbol->name != '\0';
}
