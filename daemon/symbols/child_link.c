#include "daemon/symbols/child_link.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/log.h"
#include "daemon/own_work.h"
#include "daemon/symbols/child.h"
#include "daemon/symbols/file_source.h"
#include "daemon/symbols/wire.h"
#include "lib/base/clock.h"

#define JOB_TIME_LIMIT (15 * SECOND)
#define RETRY_START_AFTER SECOND
#define SHUN_FOR (10 * MINUTE)

/* The state of one job's exchange. */
struct exchange {
    uint64_t deadline;
    struct wire_header last_need;
    unsigned attempt;
    bool has_tried_kept;
    const struct code_file *suspect; /* the last file that the child was sent */
};

/* With every signal blocked, so that one meant for the daemon's group leaves it the last symbols.
 */
static int spawn(int socket, pid_t *pid)
{
    char argument[] = CHILD_ARGUMENT;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int failure = posix_spawn_file_actions_adddup2(&actions, socket, CHILD_SOCKET);
    if (!failure)
        failure = posix_spawn(pid, "/proc/self/exe", &actions, &attributes,
                              (char *[]){program_invocation_short_name, argument, NULL},
                              (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return -failure;
}

int child_link_start(struct child_link *link)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return -errno;
    CLEANUP(close_descriptor) int ours = sockets[0];
    CLEANUP(close_descriptor) int theirs = sockets[1];
    pid_t pid = 0;
    const int result = spawn(theirs, &pid);
    if (result < 0)
        return result;
    own_work_add(pid);
    link->pid = pid;
    link->socket = take_descriptor(&ours);
    link->is_ready = false;
    return 0;
}

void child_link_stop(struct child_link *link)
{
    process_memory_release(&link->memory);
    if (link->pid == 0)
        return;
    kill(link->pid, SIGKILL);
    close_descriptor(&link->socket);
    TEMP_FAILURE_RETRY(waitpid(link->pid, NULL, 0));
    own_work_end(link->pid);
    link->pid = 0;
}

static bool may_warn(struct child_link *link)
{
    const uint64_t now = clock_now();
    if (now < link->next_warning)
        return false;
    link->next_warning = now + MINUTE;
    return true;
}

static int make_ready(struct child_link *link)
{
    /* A child that is ready says nothing unasked, unless it has been killed. */
    if (link->pid != 0 && link->is_ready && wire_wait(link->socket, 0) == -ETIMEDOUT)
        return 0;
    if (link->is_ready)
        child_link_stop(link);
    if (clock_now() < link->next_start)
        return -EAGAIN;
    struct wire_header header = {0};
    CLEANUP(buffer_free) struct buffer nothing = {0};
    int result = link->pid == 0 ? child_link_start(link) : 0;
    if (result == 0)
        result = wire_receive(link->socket, &header, &nothing, NULL, clock_now() + JOB_TIME_LIMIT);
    if (result == 0 && (result = header.value) == 0) {
        link->is_ready = true;
        return 0;
    }
    child_link_stop(link);
    link->next_start = clock_now() + RETRY_START_AFTER;
    if (may_warn(link))
        log_warning("cannot start the sandbox that reads symbols: %s; until it starts, programs' "
                    "functions go unnamed. It needs seccomp, and one more process",
                    strerrordesc_np(-result));
    return -EAGAIN;
}

static bool is_shunned(const struct child_link *link, const struct code_file *file,
                       bool for_sources)
{
    for (size_t i = 0; i < MIN(link->shunned_count, CHILD_LINK_MAX_SHUNNED); i++) {
        const struct shunned_file *shunned = &link->shunned[i];
        if (shunned->key == file->key && clock_now() < shunned->until &&
            (for_sources || !shunned->only_sources))
            return true;
    }
    return false;
}

/* Damaged DWARF should not cost a file its names, so the first failure to name it blames that. */
static void shun(struct child_link *link, const struct symbol_job *job,
                 const struct code_file *file, int result)
{
    const bool only_sources =
        job->kind == JOB_NAME && !job->skips_sources && file->kind == MODULE_FILE;
    link->shunned[link->shunned_count++ % CHILD_LINK_MAX_SHUNNED] =
        (struct shunned_file){file->key, clock_now() + SHUN_FOR, only_sources};
    if (may_warn(link) || (job->skips_sources && link->last_warned == file->key))
        log_warning("reading %s %s, so its functions go %s for 10 minutes", file->path,
                    result == -EPIPE ? "crashed the sandbox" : "took too long",
                    only_sources ? "without source lines" : "unnamed");
    link->last_warned = only_sources ? file->key : 0;
}

static int send_file(const struct child_link *link, const struct symbol_job *job,
                     const struct wire_header *need, struct exchange *exchange)
{
    if (need->type < WIRE_NEED_FILE || need->type > WIRE_NEED_SHARED ||
        (uint32_t)need->value >= job->files.count)
        return -EBADMSG;
    if (need->type != exchange->last_need.type || need->value != exchange->last_need.value) {
        exchange->attempt = 0;
        exchange->has_tried_kept = false;
    }
    exchange->last_need = *need;

    const struct code_file *file = &job->files.items[need->value];
    const struct debug_link debug = wire_parse_debug_link(buffer_bytes(&job->reply));
    const uint64_t began = clock_now();
    CLEANUP(close_descriptor) int descriptor = -1;
    if (!is_shunned(link, file, false))
        descriptor = need->type == WIRE_NEED_FILE
                         ? file_source_open(file, &exchange->attempt)
                         : file_source_open_debug(file, &debug, &exchange->attempt);
    if (descriptor < 0 && need->type == WIRE_NEED_FILE && file->kind == MODULE_FILE &&
        !exchange->has_tried_kept && !is_shunned(link, file, false)) {
        exchange->has_tried_kept = true;
        descriptor = kept_files_open(link->kept, file);
    }
    /* A file system that hangs is as bad as a file that makes the child hang. */
    const bool has_hung = clock_now() - began > JOB_TIME_LIMIT;
    if (descriptor >= 0 || has_hung)
        exchange->suspect = file;
    return clock_now() > exchange->deadline
               ? -ETIMEDOUT
               : wire_send(link->socket, WIRE_FILE, 0, (struct bytes){0}, descriptor,
                           exchange->deadline);
}

static int send_memory(struct child_link *link, const struct symbol_job *job,
                       const struct wire_header *need, struct exchange *exchange)
{
    CLEANUP(buffer_free) struct buffer answer = {0};
    const int result = process_memory_answer(&link->memory, job, (uint32_t)need->value,
                                             buffer_bytes(&job->reply), &answer);
    if (result < 0)
        return result;
    /* If the child fails now, the last file that it was sent is not to blame. */
    exchange->suspect = NULL;
    return clock_now() > exchange->deadline
               ? -ETIMEDOUT
               : wire_send(link->socket, WIRE_MEMORY, 0, buffer_bytes(&answer), -1,
                           exchange->deadline);
}

static int try_job(struct child_link *link, struct symbol_job *job)
{
    int result = make_ready(link);
    if (result < 0)
        return result;
    job->skips_sources = job->kind == JOB_NAME && is_shunned(link, &job->files.items[0], true);
    buffer_clear(&job->reply);
    wire_put_job(&job->reply, job);
    if (job->reply.failed)
        return -ENOMEM;
    struct exchange exchange = {.deadline = clock_now() + JOB_TIME_LIMIT};
    if (job->kind == JOB_NAME)
        exchange.suspect = &job->files.items[0];
    const int pool = job->dumps.pool ? stack_pool_descriptor(job->dumps.pool) : -1;
    result = wire_send(link->socket, WIRE_JOB, (int32_t)job->kind, buffer_bytes(&job->reply), pool,
                       exchange.deadline);
    buffer_free(&job->reply);
    while (result == 0) {
        struct wire_header header;
        result = wire_receive(link->socket, &header, &job->reply, NULL, exchange.deadline);
        if (result == 0 && header.type == WIRE_REPLY)
            return header.value > 0 ? -EBADMSG : header.value;
        if (result == 0)
            result = header.type == WIRE_NEED_MEMORY ? send_memory(link, job, &header, &exchange)
                                                     : send_file(link, job, &header, &exchange);
    }
    child_link_stop(link);
    if (exchange.suspect && (result == -EPIPE || result == -ETIMEDOUT))
        shun(link, job, exchange.suspect, result);
    return result;
}

int child_link_answer(struct child_link *link, struct symbol_job *job)
{
    /* A new child has no files, so if one that the old one held was the cause, it is now found. */
    const int result = try_job(link, job);
    return result == -EPIPE || result == -ETIMEDOUT ? try_job(link, job) : result;
}
