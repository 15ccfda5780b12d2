#include "daemon/symbols/symbolizer.h"

#include <errno.h>
#include <pthread.h>

#include "daemon/log.h"
#include "daemon/own_work.h"
#include "daemon/symbols/child.h"
#include "daemon/symbols/child_link.h"
#include "daemon/symbols/kernel_symbols.h"
#include "lib/base/clock.h"
#include "lib/base/dictionary.h"
#include "lib/base/lock.h"

#define WAIT_FOR_THREAD (2 * SECOND)
#define MAX_REMARKS_LOGGED 32
#define MAX_WAITING 16384 /* which only a file system that hangs leads to */

struct symbolizer {
    pthread_t thread;
    struct stack_pool *stacks;
    struct child_link child;       /* the thread's */
    struct kernel_symbols *kernel; /* likewise */
    struct dictionary remarks;     /* likewise: those that have been logged */

    struct queue *jobs;
    pthread_mutex_t lock; /* held to change either, so that a cancel misses no job */
    const void *serving;  /* the client of the job in hand, unless that has cancelled it */
};

void symbolizer_run_child_if_asked(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], CHILD_ARGUMENT) == 0)
        child_run();
}

static void log_remarks(struct symbolizer *symbolizer, const struct symbol_job *job)
{
    ARRAY_FOR_EACH(remark, &job->remarks) {
        const size_t count = symbolizer->remarks.entries.count;
        if (count < MAX_REMARKS_LOGGED &&
            dictionary_add(&symbolizer->remarks, remark->text, strlen(remark->text)) == count)
            log_warning("process %d: %s", job->runtimes.items[remark->use].pid, remark->text);
    }
}

static void answer(struct symbolizer *symbolizer, struct symbol_job *job)
{
    const uint64_t began = clock_now();
    if (job->kind == JOB_NAME && job->files.items[0].kind == MODULE_KERNEL)
        job->result = kernel_symbols_answer(symbolizer->kernel, job);
    else
        job->result = child_link_answer(&symbolizer->child, job);
    if (job->result == 0)
        job->result = symbol_job_parse_reply(job);
    log_remarks(symbolizer, job);
    job->answered = clock_now();
    job->duration = job->answered - began;
}

static struct symbol_job *take_job(struct symbolizer *symbolizer)
{
    LOCK_SCOPE(&symbolizer->lock);
    struct symbol_job *job = (struct symbol_job *)queue_pop(symbolizer->jobs, 0);
    symbolizer->serving = job ? job->client : NULL;
    return job;
}

static void *run(void *context)
{
    struct symbolizer *symbolizer = context;
    own_work_begin_thread("perftaped-names");
    while (queue_wait(symbolizer->jobs, TIME_NEVER)) {
        struct symbol_job *job = take_job(symbolizer);
        if (!job)
            continue;
        answer(symbolizer, job);
        LOCK_SCOPE(&symbolizer->lock);
        if (TAKE_POINTER(symbolizer->serving))
            job->deliver(job->client, job);
        else
            symbol_job_free(job);
    }
    return NULL;
}

static void destroy(struct symbolizer *symbolizer)
{
    child_link_stop(&symbolizer->child);
    kept_files_drop(symbolizer->child.kept);
    stack_pool_free(symbolizer->stacks);
    kernel_symbols_free(symbolizer->kernel);
    dictionary_free(&symbolizer->remarks);
    queue_free(symbolizer->jobs);
    pthread_mutex_destroy(&symbolizer->lock);
    free(symbolizer);
}

DEFINE_CLEANUP(struct symbolizer *, destroy)

int symbolizer_new(const char *directory, struct symbolizer **result, struct error *error)
{
    CLEANUP(destroy_pointer) struct symbolizer *symbolizer = calloc(1, sizeof *symbolizer);
    if (!symbolizer)
        return error_no_memory(error);
    pthread_mutex_init(&symbolizer->lock, NULL);
    if (!(symbolizer->jobs = queue_new(MAX_WAITING)) ||
        !(symbolizer->child.kept = kept_files_new()) ||
        !(symbolizer->kernel = kernel_symbols_new(directory)))
        return error_no_memory(error);
    const int made = stack_pool_new(machine_native(), &symbolizer->stacks);
    if (made < 0)
        return error_set_errno(error, made, "cannot make room for copies of stacks");
    /* If this fails, the first job tries again and says why. */
    (void)child_link_start(&symbolizer->child);
    const int failure = pthread_create(&symbolizer->thread, NULL, run, symbolizer);
    if (failure)
        return error_set_errno(error, -failure, "cannot start a thread");
    *result = TAKE_POINTER(symbolizer);
    return 0;
}

void symbolizer_free(struct symbolizer *symbolizer)
{
    if (!symbolizer)
        return;
    queue_close(symbolizer->jobs);
    /* A thread that hangs on a user's file system is left to end with the daemon. */
    const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + WAIT_FOR_THREAD);
    if (pthread_timedjoin_np(symbolizer->thread, NULL, &deadline) == 0)
        destroy(symbolizer);
}

struct stack_pool *symbolizer_stacks(const struct symbolizer *symbolizer)
{
    return symbolizer->stacks;
}

struct kept_files *symbolizer_kept_files(const struct symbolizer *symbolizer)
{
    return symbolizer->child.kept;
}

/* Its processes must still be alive when it is answered, whereas files are kept. */
static bool is_urgent(const struct symbol_job *job)
{
    ARRAY_FOR_EACH(use, &job->runtimes)
        if (runtime_at(use->runtime)->reads_memory)
            return true;
    return false;
}

static void push_urgent(struct queue *jobs, struct symbol_job *job)
{
    for (struct queue_item *item = queue_pop_all(jobs), *next; item || job; item = next) {
        next = item ? item->next : NULL;
        if (job && !(item && is_urgent((struct symbol_job *)item)))
            queue_push(jobs, &TAKE_POINTER(job)->item, 1);
        if (item)
            queue_push(jobs, item, 1);
    }
}

void symbolizer_submit(struct symbolizer *symbolizer, struct symbol_job *job)
{
    LOCK_SCOPE(&symbolizer->lock);
    if (queue_has_room(symbolizer->jobs) && is_urgent(job)) {
        push_urgent(symbolizer->jobs, job);
    } else if (queue_has_room(symbolizer->jobs)) {
        queue_push(symbolizer->jobs, &job->item, 1);
    } else {
        job->result = -EBUSY;
        job->deliver(job->client, job);
    }
}

void symbolizer_cancel(struct symbolizer *symbolizer, const void *client)
{
    LOCK_SCOPE(&symbolizer->lock);
    for (struct queue_item *item = queue_pop_all(symbolizer->jobs); item;) {
        struct symbol_job *job = (struct symbol_job *)item;
        item = item->next;
        if (job->client == client)
            symbol_job_free(job);
        else
            queue_push(symbolizer->jobs, &job->item, 1);
    }
    if (symbolizer->serving == client)
        symbolizer->serving = NULL;
}
