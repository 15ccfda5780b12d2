/* The one question to the symbolizer that its caller waits for. */
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>

#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/symbols/job.h"

#define WAIT_FOR_LIST (20 * SECOND)

struct waiter {
    sem_t answered;
    struct symbol_job *job;
};

static void deliver(void *client, struct symbol_job *job)
{
    struct waiter *waiter = client;
    waiter->job = job;
    sem_post(&waiter->answered);
}

/* Takes the job, and gives it back unless the time ran out. */
static struct symbol_job *ask(struct symbolizer *symbolizer, struct symbol_job *job)
{
    struct waiter waiter = {0};
    sem_init(&waiter.answered, 0, 0);
    job->client = &waiter;
    job->deliver = deliver;
    symbolizer_submit(symbolizer, job);
    const struct timespec deadline = clock_deadline(clock_now() + WAIT_FOR_LIST);
    TEMP_FAILURE_RETRY(sem_clockwait(&waiter.answered, CLOCK_MONOTONIC, &deadline));
    symbolizer_cancel(symbolizer, &waiter);
    sem_destroy(&waiter.answered);
    return waiter.job;
}

static int parse_list(struct function_list *list, size_t limit)
{
    struct cursor in = cursor_over(list->names.data, list->names.size);
    list->is_go = cursor_u8(&in) != 0;
    list->uses_exceptions = cursor_u8(&in) != 0;
    list->entry_offset = cursor_varint(&in);
    while (in.left > 0 && list->functions.count < limit) {
        struct elf_function function = {.offset = cursor_varint(&in)};
        function.size = cursor_varint(&in);
        function.binding = cursor_u8(&in);
        function.is_indirect = cursor_u8(&in) != 0;
        function.name = cursor_string(&in);
        if (!ARRAY_PUSH(&list->functions, function))
            return -ENOMEM;
    }
    return in.failed || in.left > 0 ? -EBADMSG : 0;
}

int symbolizer_list_functions(struct symbolizer *symbolizer, const char *path, const char *glob,
                              size_t limit, struct function_list *list, struct error *error)
{
    *list = (struct function_list){0};
    if (faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) < 0)
        return error_set_errno(error, -errno, "cannot read %s", path);
    /* A key of its own, since the path may lead to another file than last time. */
    const struct code_file file = {.key = clock_now(), .kind = MODULE_FILE, .path = (char *)path};
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_LIST);
    if (!job || !symbol_job_add_file(job, &file) || !(job->glob = strdup(glob)))
        return error_no_memory(error);
    job->limit = limit;
    job = ask(symbolizer, job);

    int result = job ? job->result : -ETIMEDOUT;
    if (result == 0) {
        list->names = job->reply;
        job->reply = (struct buffer){0};
        result = parse_list(list, limit);
    }
    if (result == -E2BIG)
        return error_set(error, result, "more than %zu functions of %s match \"%s\"", limit, path,
                         glob);
    if (result == -ENOEXEC)
        return error_set(error, result, "%s is not an ELF executable or library", path);
    return result < 0 ? error_set_errno(error, result, "cannot read the functions of %s", path) : 0;
}

void function_list_release(struct function_list *list)
{
    ARRAY_FREE(&list->functions);
    buffer_free(&list->names);
}
