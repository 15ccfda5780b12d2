#define UNIT_SUITE "process_memory"
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>

#include "daemon/symbols/process_memory.h"
#include "lib/base/clock.h"
#include "tests/unit/unit.h"

static const char wanted[] = "method";

/* The answer's first byte, or the refusal. This process is the one that is read. */
static int ask(const char *mapped_as, const char *runtime_of, uint32_t use, uint64_t size)
{
    char directory[] = "/tmp/perftape-memory-XXXXXX", path[64];
    ck_assert_ptr_nonnull(mkdtemp(directory));
    snprintf(path, sizeof path, "%s%s", directory, mapped_as);
    FILE *file = fopen(path, "w+");
    ck_assert_ptr_nonnull(file);
    void *start = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fileno(file), 0);
    unsigned runtime;
    ck_assert(start != MAP_FAILED && runtime_of_file(runtime_of, &runtime));
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_UNWIND);
    job->until = clock_now();
    ck_assert(ARRAY_PUSH(&job->runtimes,
                         (struct runtime_use){getpid(), runtime, .start = (uintptr_t)start}));

    CLEANUP(buffer_free) struct buffer question = {0};
    CLEANUP(buffer_free) struct buffer answer = {0};
    CLEANUP(process_memory_release) struct process_memory memory = {0};
    buffer_put_varint(&question, (uintptr_t)wanted);
    buffer_put_varint(&question, size);
    const int result = process_memory_answer(&memory, job, use, buffer_bytes(&question), &answer);
    ck_assert(munmap(start, 1) == 0 && fclose(file) == 0 && unlink(path) == 0 &&
              rmdir(directory) == 0);
    if (result == 0 && answer.data[0] == 0)
        ck_assert_str_eq((const char *)answer.data + 1, wanted);
    return result < 0 ? result : answer.data[0];
}

UNIT_TEST(a_process_with_a_jvm_is_read)
{
    ck_assert_int_eq(ask("/libjvm.so", "/libjvm.so", 0, sizeof wanted), 0);
}

UNIT_TEST(no_other_process_is)
{
    ck_assert_int_eq(ask("/libother.so", "/libjvm.so", 0, sizeof wanted), ESRCH);
    ck_assert_int_eq(ask("/python3.11", "/python3.11", 0, sizeof wanted), -EBADMSG);
    ck_assert_int_eq(ask("/libjvm.so", "/libjvm.so", 1, sizeof wanted), -EBADMSG);
}

UNIT_TEST(too_much_is_refused)
{
    ck_assert_int_eq(ask("/libjvm.so", "/libjvm.so", 0, RUNTIME_MAX_READ + 1), -EBADMSG);
}
