#define UNIT_SUITE "symbol_search"
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>

#include "lib/symbols/symbol_search.h"
#include "tests/unit/unit.h"

static struct symbol_job *ask_for(uint64_t limit, uint64_t spacing)
{
    struct symbol_job *job = symbol_job_new(JOB_NAME);
    ck_assert(symbol_job_add_file(job, &(struct code_file){.path = (char *)"file"}));
    for (uint64_t offset = 0; offset < limit; offset += 1 + unit_random_below(spacing))
        UNIT_REQUIRE(ARRAY_PUSH(&job->offsets, offset));
    buffer_put_sized(&job->reply, NULL, 0);
    return job;
}

static const struct found_symbol *symbol_at(const struct symbol_job *job, uint64_t offset)
{
    ARRAY_FOR_EACH(symbol, &job->symbols)
        if (offset - symbol->offset < symbol->size)
            return symbol;
    return NULL;
}

UNIT_TEST(the_last_line_of_a_jit_map_holds_at_every_address_of_an_answer)
{
    enum {
        SIZE = 400
    };
    for (int round = 0; round < 200; round++) {
        CLEANUP(close_descriptor) int map = memfd_create("map", 0);
        int truth[SIZE] = {0};
        for (int line = 1; line < 30; line++) {
            const uint64_t start = unit_random_below(SIZE - 40), size = unit_random_below(40);
            dprintf(map,
                    line % 2 ? "%" PRIx64 " %" PRIx64 " %d\n"
                             : " 0x%" PRIX64 "\t0x%" PRIX64 "  %d\r\n",
                    start, size, line);
            for (uint64_t i = start; i < start + size; i++)
                truth[i] = line;
        }
        dprintf(map, "0 -1 negative\nnonsense\n\n1 ffffffffffffffff wraps\n0 1000 unfinished");
        CLEANUP(symbol_job_free_pointer) struct symbol_job *job = ask_for(SIZE, 20);
        UNIT_REQUIRE(symbol_search_jit_maps(&(struct jit_maps){{map, -1}, .size = UINT64_MAX},
                                            job->offsets.items, job->offsets.count,
                                            &job->reply) == 0);
        UNIT_REQUIRE(symbol_job_parse_reply(job) == 0);
        ARRAY_FOR_EACH(offset, &job->offsets)
            UNIT_REQUIRE((symbol_at(job, *offset) != NULL) == (truth[*offset] != 0));
        ARRAY_FOR_EACH(symbol, &job->symbols)
            for (uint64_t i = 0; i < symbol->size; i++)
                UNIT_REQUIRE(truth[symbol->offset + i] == atoi(symbol->name));
    }
}

UNIT_TEST(a_jit_map_is_read_across_reads_and_past_an_endless_line)
{
    CLEANUP(close_descriptor) int map = memfd_create("map", 0);
    for (int i = 0; i < 8000; i++)
        dprintf(map, i == 4000 ? "%x 1 %0200000d\n" : "%x 1 %020d\n", i, i);
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = ask_for(8000, 1);
    ck_assert_int_eq(symbol_search_jit_maps(&(struct jit_maps){{map, -1}, .size = UINT64_MAX},
                                            job->offsets.items, 8000, &job->reply),
                     0);
    ck_assert_int_eq(symbol_job_parse_reply(job), 0);
    ck_assert_uint_eq(job->symbols.count, 7999);
    ARRAY_FOR_EACH(symbol, &job->symbols)
        UNIT_REQUIRE(symbol->offset == strtoull(symbol->name, NULL, 10));
}

UNIT_TEST(one_pass_over_an_elf_file_agrees_with_its_sorted_table)
{
    CLEANUP(close_descriptor) int descriptor = open("/proc/self/exe", O_RDONLY);
    struct elf_file *file;
    elf_function_table table = {0};
    ck_assert_int_eq(elf_file_open(descriptor, &file, NULL), 0);
    ck_assert_int_eq(elf_function_table_load(&table, file, NULL), 0);
    CLEANUP(symbol_job_free_pointer)
    struct symbol_job *job = ask_for(table.items[table.count - 1].offset + 1000, 600);
    ck_assert_int_eq(
        symbol_search_elf(file, NULL, false, job->offsets.items, job->offsets.count, &job->reply),
        0);
    ck_assert_int_eq(symbol_job_parse_reply(job), 0);
    ARRAY_FOR_EACH(offset, &job->offsets) {
        const struct found_symbol *found = symbol_at(job, *offset);
        const struct elf_function *function = elf_function_table_find(&table, *offset);
        if (found && found->has_only_bounds && !function)
            continue; /* the table leaves out what follows a name within the same bounds */
        UNIT_REQUIRE(found && (*found->name || found->has_only_bounds) == (function != NULL));
        UNIT_REQUIRE(elf_function_table_find(&table, found->offset) == function);
        UNIT_REQUIRE(elf_function_table_find(&table, found->offset + found->size - 1) == function);
        UNIT_REQUIRE(!function ||
                     strncmp(found->name, function->name, strcspn(function->name, "@")) == 0);
    }
    ARRAY_FREE(&table);
    elf_file_free(file);
}

#ifdef __x86_64__
/* Code without a name, and a function that jumps to it. */
__asm__(".pushsection .text\n"
        "1: .cfi_startproc; .fill 7, 1, 0x90; ret; .cfi_endproc\n"
        ".type only_jumps, @function\n"
        "only_jumps: .cfi_startproc; endbr64; jmp 1b; .cfi_endproc\n"
        ".size only_jumps, . - only_jumps\n"
        ".popsection");

UNIT_TEST(unnamed_code_takes_the_name_of_what_jumps_to_it)
{
    CLEANUP(close_descriptor) int descriptor = open("/proc/self/exe", O_RDONLY);
    struct elf_file *file;
    elf_function_table table = {0};
    ck_assert_int_eq(elf_file_open(descriptor, &file, NULL), 0);
    ck_assert_int_eq(elf_function_table_load(&table, file, NULL), 0);
    uint64_t jump = 0;
    ARRAY_FOR_EACH(function, &table)
        if (strcmp(function->name, "only_jumps") == 0)
            jump = function->offset;
    for (int follows = 0; follows < 2; follows++) {
        CLEANUP(symbol_job_free_pointer) struct symbol_job *job = ask_for(0, 1);
        ck_assert(ARRAY_PUSH(&job->offsets, jump - 3));
        ck_assert_int_eq(symbol_search_elf(file, NULL, follows, job->offsets.items, 1, &job->reply),
                         0);
        ck_assert_int_eq(symbol_job_parse_reply(job), 0);
        ck_assert_str_eq(job->symbols.items[0].name, follows ? "only_jumps" : "");
        ck_assert(!follows || job->symbols.items[0].offset == jump - 8);
    }
    ARRAY_FREE(&table);
    elf_file_free(file);
}
#endif
