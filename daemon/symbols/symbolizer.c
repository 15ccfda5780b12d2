#include "daemon/symbols/symbolizer.h"

#include <errno.h>
#include <pthread.h>

#include "daemon/own_work.h"
#include "daemon/symbols/child.h"
#include "daemon/symbols/child_link.h"
#include "daemon/symbols/kernel_symbols.h"
#include "lib/base/clock.h"

#define WAIT_FOR_THREAD (2 * SECOND)
#define MAX_WAITING 16384 /* which only a file system that hangs leads to */

struct symbolizer {
    pthread_t thread;
    struct child_link child;       /* the thread's */
    struct kernel_symbols *kernel; /* likewise */

    pthread_mutex_t lock; /* of the rest */
    pthread_cond_t wake;
    struct symbol_job *first;
    struct symbol_job **end;
    size_t waiting;
    const void *serving; /* the client of the job in hand, unless that has cancelled it */
    bool is_closing;
};

void symbolizer_run_child_if_asked(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], CHILD_ARGUMENT) == 0)
        child_run();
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
    job->answered = clock_now();
    job->duration = job->answered - began;
}

static void *run(void *context)
{
    struct symbolizer *symbolizer = context;
    own_work_begin_thread("perftaped-names");
    pthread_mutex_lock(&symbolizer->lock);
    while (!symbolizer->is_closing) {
        struct symbol_job *job = symbolizer->first;
        if (!job) {
            pthread_cond_wait(&symbolizer->wake, &symbolizer->lock);
            continue;
        }
        if (!(symbolizer->first = job->next))
            symbolizer->end = &symbolizer->first;
        symbolizer->waiting--;
        symbolizer->serving = job->client;
        pthread_mutex_unlock(&symbolizer->lock);
        answer(symbolizer, job);
        pthread_mutex_lock(&symbolizer->lock);
        if (TAKE_POINTER(symbolizer->serving))
            job->deliver(job->client, job);
        else
            symbol_job_free(job);
    }
    pthread_mutex_unlock(&symbolizer->lock);
    return NULL;
}

static void destroy(struct symbolizer *symbolizer)
{
    child_link_stop(&symbolizer->child);
    kernel_symbols_free(symbolizer->kernel);
    pthread_cond_destroy(&symbolizer->wake);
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
    pthread_cond_init(&symbolizer->wake, NULL);
    symbolizer->end = &symbolizer->first;
    if (!(symbolizer->kernel = kernel_symbols_new(directory)))
        return error_no_memory(error);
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
    pthread_mutex_lock(&symbolizer->lock);
    symbolizer->is_closing = true;
    pthread_cond_signal(&symbolizer->wake);
    pthread_mutex_unlock(&symbolizer->lock);
    /* A thread that hangs on a user's file system is left to end with the daemon. */
    const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + WAIT_FOR_THREAD);
    if (pthread_timedjoin_np(symbolizer->thread, NULL, &deadline) == 0)
        destroy(symbolizer);
}

void symbolizer_submit(struct symbolizer *symbolizer, struct symbol_job *job)
{
    job->next = NULL;
    pthread_mutex_lock(&symbolizer->lock);
    if (symbolizer->waiting < MAX_WAITING) {
        *symbolizer->end = job;
        symbolizer->end = &job->next;
        symbolizer->waiting++;
    } else {
        job->result = -EBUSY;
        job->deliver(job->client, job);
    }
    pthread_mutex_unlock(&symbolizer->lock);
    pthread_cond_signal(&symbolizer->wake);
}

void symbolizer_cancel(struct symbolizer *symbolizer, const void *client)
{
    pthread_mutex_lock(&symbolizer->lock);
    struct symbol_job **link = &symbolizer->first;
    for (struct symbol_job *job; (job = *link);) {
        if (job->client == client) {
            *link = job->next;
            symbolizer->waiting--;
            symbol_job_free(job);
        } else {
            link = &job->next;
        }
    }
    symbolizer->end = link;
    if (symbolizer->serving == client)
        symbolizer->serving = NULL;
    pthread_mutex_unlock(&symbolizer->lock);
}
