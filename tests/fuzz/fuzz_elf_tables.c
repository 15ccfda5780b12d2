/*
 * One ELF file through every table that names its code: Go's, the PLT, .eh_frame, MiniDebugInfo,
 * the links to debug files, and DWARF. What the sandbox answers then goes through the daemon's
 * side.
 */
#include <sys/mman.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/elf/debug_link.h"
#include "lib/elf/go_table.h"
#include "lib/symbols/source_cache.h"
#include "lib/symbols/symbol_search.h"

enum {
    MAX_FUNCTIONS = 32,
    PLACES_IN_EACH = 8,
};

static void follow_links(const struct elf_file *file)
{
    struct debug_link links[2];
    const bool has[] = {debug_link_of(file, &links[0]), debug_link_shared_by(file, &links[1])};
    char path[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        if (!has[i])
            continue;
        debug_link_matches(&links[i], file);
        for (unsigned place = 0; place < DEBUG_LINK_PLACES; place++)
            if (debug_link_path(&links[i], "/bin/program", place, path) && strstr(path, "/../"))
                abort();
    }
}

static void choose_offsets(const struct elf_file *file, struct symbol_job *job)
{
    elf_function_table table = {0};
    elf_function_table_load(&table, file, NULL);
    uint64_t next = 0;
    for (size_t i = 0; i < MIN(table.count, MAX_FUNCTIONS) * PLACES_IN_EACH; i++) {
        const uint64_t offset = table.items[i / PLACES_IN_EACH].offset + i % PLACES_IN_EACH * 7;
        if (offset >= next && offset < UINT64_MAX && ARRAY_PUSH(&job->offsets, offset))
            next = offset + 1;
    }
    ARRAY_FREE(&table);
}

static void read_frame_sizes(const struct elf_file *file, const struct symbol_job *job)
{
    CLEANUP(go_table_free_pointer) struct go_table *table = go_table_open(file);
    struct go_function function;
    ARRAY_FOR_EACH(offset, &job->offsets)
        if (table && go_table_find(table, *offset, &function))
            go_table_frame_size(table, &function, *offset, &(uint32_t){0});
}

static void ignore_note(void *context, const struct note *note)
{
    (void)context;
    (void)note;
}

static void answer(const struct elf_file *file, struct symbol_job *job)
{
    /* libdw would allocate whatever a damaged header says. The sandbox checks this too. */
    const bool fits = source_lines_unpacked_size(file) < 1 << 24;
    CLEANUP(source_lines_free_pointer)
    struct source_lines *lines = source_lines_new(file, fits ? file : NULL, NULL);
    buffer_put_sized(&job->reply, NULL, 0);
    symbol_search_elf(file, NULL, false, job->offsets.items, job->offsets.count, &job->reply);
    symbol_search_sources(lines, job->offsets.items, job->offsets.count, TIME_NEVER, &job->reply);
    /* Whatever the file, our own child's reply must be one that the daemon accepts. */
    if (symbol_job_parse_reply(job) != 0)
        abort();
    CLEANUP(source_cache_free) struct source_cache cache = {0};
    ARRAY_FOR_EACH(source, &job->sources) {
        source_cache_put(&cache, source, 1);
        if (!source_cache_note(&cache, source->asked,
                               &(struct source_sink){1, 1, ignore_note, NULL}))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(close_descriptor) int descriptor = memfd_create("input", MFD_CLOEXEC);
    CLEANUP(elf_file_free_pointer) struct elf_file *file = NULL;
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_NAME);
    if (io_write_all(descriptor, data, size) < 0 || !job ||
        !symbol_job_add_file(job, &(struct code_file){.path = (char *)"file"}))
        abort();
    if (elf_file_open(descriptor, &file, NULL) < 0)
        return 0;
    follow_links(file);
    choose_offsets(file, job);
    read_frame_sizes(file, job);
    answer(file, job);
    return 0;
}
