/* One file as an ELF file, a JIT's map and the child's reply, which all come from users. */
#include <sys/mman.h>

#include "lib/base/io.h"
#include "lib/symbols/code_copy.h"
#include "lib/symbols/symbol_search.h"

enum {
    PLACES = 64,
    SPACING = 13,
    FIRST_PLACE = 0x200,
};

static struct symbol_job *job_of(enum job_kind kind)
{
    struct symbol_job *job = symbol_job_new(kind);
    if (!job || !symbol_job_add_file(job, &(struct code_file){.path = (char *)"file"}))
        abort();
    for (uint64_t i = 0; i < PLACES; i++)
        if (!ARRAY_PUSH(&job->offsets, FIRST_PLACE + i * SPACING) ||
            !ARRAY_PUSH(&job->dumps.list, (struct stack_dump){0}))
            abort();
    return job;
}

/* Whatever the file, our own child's reply must be one that the daemon accepts. */
static void require_sound_reply(struct symbol_job *job)
{
    if (symbol_job_parse_reply(job) != 0)
        abort();
    symbol_job_free(job);
}

static void ignore_note(void *context, const struct note *note)
{
    (void)context;
    (void)note;
}

static void read_as_elf(int descriptor)
{
    struct elf_file *file;
    if (elf_file_open(descriptor, &file, NULL) < 0)
        return;
    struct symbol_job *job = job_of(JOB_NAME);
    buffer_put_sized(&job->reply, elf_file_build_id(file).data, elf_file_build_id(file).size);
    symbol_search_elf(file, NULL, true, job->offsets.items, job->offsets.count, &job->reply);
    require_sound_reply(job);

    elf_function_table table = {0};
    if (elf_function_table_load(&table, file, file) == 0)
        elf_function_table_find(&table, elf_file_entry_offset(file));
    ARRAY_FREE(&table);
    elf_file_free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct bytes input = {data, size};
    CLEANUP(close_descriptor) int descriptor = memfd_create("input", MFD_CLOEXEC);
    if (io_write_all(descriptor, data, size) < 0)
        abort();
    read_as_elf(descriptor);

    struct symbol_job *job = job_of(JOB_NAME);
    buffer_put_sized(&job->reply, NULL, 0);
    symbol_search_jit_maps(&(struct jit_maps){{descriptor, -1}, .size = UINT64_MAX},
                           job->offsets.items, job->offsets.count, &job->reply);
    require_sound_reply(job);

    code_copy_visit(input, 1, ignore_note, NULL);
    for (enum job_kind kind = JOB_NAME; kind <= JOB_UNWIND; kind++) {
        job = job_of(kind);
        buffer_put(&job->reply, data, size);
        symbol_job_parse_reply(job);
        symbol_job_free(job);
    }
    return 0;
}
