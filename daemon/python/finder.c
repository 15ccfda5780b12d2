#include "daemon/python/finder.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "daemon/log.h"
#include "daemon/own_work.h"
#include "daemon/symbols/procfs.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/lock.h"
#include "lib/base/quantity.h"
#include "lib/runtime/python_build.h"

#define MAX_WAITING 32768
#define KNOWN_FILES 32
#define TRUST_FILE_FOR MINUTE /* since it may be rewritten, or its inode used again */
#define FEWEST_TO_PRUNE 1024U
#define WAIT_FOR_EXEC (64 * MILLISECOND)
#define WAIT_FOR_THREAD SECOND

/* In /proc/PID/stat, counted from 1. */
enum {
    FIELD_COMM = 2,
    FIELD_START_CODE = 26,
    FIELD_END_CODE = 27,
    FIELD_START_STACK = 28,
    FIELD_END_DATA = 46,
};

struct known_file {
    struct file_identity identity;
    uint64_t expires;
    bool is_python; /* and one whose frames can be read */
    struct python_build build;
};

struct python_finder {
    atomic_uint references;
    char *recorder;
    struct error obstacle;
    struct queue *sightings; /* of jobs, most of which the sandbox need not be asked */
    struct queue *answers;

    pthread_mutex_t lock;          /* of the next four */
    struct symbolizer *symbolizer; /* NULL once it is stopped */
    struct python_walker *walker;
    pthread_t thread;
    bool has_thread;

    /* The thread's. */
    struct known_file files[KNOWN_FILES];
    size_t next_file;
    size_t added; /* since the last pruning */
    size_t alive; /* at it */
    bool has_warned;
};

typedef ARRAY(struct python_family) family_list;

/* -EAGAIN while the process is still being loaded, and when it has ended or may not be read. */
static int read_family(int32_t tid, struct python_family *family)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    const int result = io_read_file(procfs_path(tid, "stat").text, MIB, &text);
    if (result < 0)
        return result;
    uint64_t fields[FIELD_END_DATA + 1] = {0};
    const char *place = strrchr((const char *)text.data, ')');
    if (place && strncmp(place, ") Z", strlen(") Z")) == 0)
        return -ECHILD;
    for (int i = FIELD_COMM + 1; place && i <= FIELD_END_DATA; i++)
        if ((place = strchr(place + 1, ' ')))
            fields[i] = strtoull(place, NULL, 10);
    *family = (struct python_family){fields[FIELD_START_CODE], fields[FIELD_END_CODE],
                                     fields[FIELD_START_STACK]};
    return fields[FIELD_END_DATA] ? 0 : -EAGAIN;
}

static int read_family_of_process(int32_t pid, struct python_family *family)
{
    const int result = read_family(pid, family);
    return result == -ECHILD ? read_family(procfs_living_thread(pid), family) : result;
}

/* The kernel reports the executable's mapping in the middle of the exec. */
static bool wait_for_family(int32_t pid, struct python_family *family)
{
    int result = read_family_of_process(pid, family);
    for (uint64_t rest = MILLISECOND / 2; result == -EAGAIN && rest < WAIT_FOR_EXEC; rest *= 2) {
        usleep((useconds_t)(rest / MICROSECOND));
        result = read_family_of_process(pid, family);
    }
    return result == 0;
}

static int compare_families(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct python_family));
}

static bool is_listed(void *context, const struct python_family *family)
{
    const family_list *living = context;
    return living->count > 0 &&
           bsearch(family, living->items, living->count, sizeof *family, compare_families);
}

/* A family lasts until its last worker ends, which only a look at all processes shows. */
static void prune(struct python_finder *finder)
{
    id_list pids = {0};
    family_list living = {0};
    bool is_whole = procfs_list_ids("/proc", &pids) == 0 && ARRAY_RESERVE(&living, pids.count);
    ARRAY_FOR_EACH(pid, &pids) {
        const int result =
            is_whole ? read_family_of_process(*pid, &living.items[living.count]) : -ESRCH;
        living.count += result == 0;
        is_whole &= result != -ENOMEM && result != -EMFILE && result != -ENFILE;
    }
    ARRAY_SORT(&living, compare_families);
    if (is_whole)
        finder->alive = python_walker_prune(finder->walker, is_listed, &living);
    finder->added = 0;
    ARRAY_FREE(&living);
    ARRAY_FREE(&pids);
}

static void deliver(void *client, struct symbol_job *job)
{
    const struct python_finder *finder = client;
    queue_push(finder->answers, &job->item, 0);
}

/* Takes the job. NULL if the finder has stopped. */
static struct symbol_job *ask(struct python_finder *finder, struct symbol_job *job)
{
    job->client = finder;
    job->deliver = deliver;
    pthread_mutex_lock(&finder->lock);
    if (finder->symbolizer)
        symbolizer_submit(finder->symbolizer, job);
    else
        symbol_job_free(job);
    pthread_mutex_unlock(&finder->lock);
    return (struct symbol_job *)queue_pop(finder->answers, TIME_NEVER);
}

/* Takes the job. NULL if the file could not be read. */
static const struct known_file *learn_file(struct python_finder *finder, struct symbol_job *given)
{
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = given;
    const struct file_identity identity = job->files.items[0].identity;
    for (const struct known_file *file = finder->files; file < finder->files + KNOWN_FILES; file++)
        if (file->identity.inode == identity.inode && file->identity.device == identity.device &&
            file->identity.generation == identity.generation && clock_now() < file->expires)
            return file;

    job = ask(finder, job);
    if (!job || job->result < 0)
        return NULL;
    struct known_file *file = &finder->files[finder->next_file++ % KNOWN_FILES];
    *file = (struct known_file){identity, clock_now() + TRUST_FILE_FOR,
                                .is_python = job->reply.size == sizeof file->build};
    if (file->is_python)
        memcpy(&file->build, job->reply.data, sizeof file->build);
    return file;
}

/* Takes the job. */
static void examine(struct python_finder *finder, struct symbol_job *job)
{
    const struct file_user user = job->files.items[0].user;
    const struct known_file *file = learn_file(finder, job);
    struct python_family family;
    if (!file || !file->is_python || file->build.evaluator_offset - user.offset >= user.size ||
        !wait_for_family(user.pid, &family))
        return;
    struct python_interpreter python = file->build.interpreter;
    python.evaluator = user.start + file->build.evaluator_offset - user.offset;
    python.runtime += python.evaluator;
    python.code_type += python.evaluator;
    python.text_type += python.evaluator;
    python.bytes_type += python.evaluator;

    /* More than half a table of them is pruned as soon as it could be full. */
    if (++finder->added >
        MAX(FEWEST_TO_PRUNE, MIN(finder->alive, PYTHON_MAX_FAMILIES - finder->alive)))
        prune(finder);
    const int result = python_walker_add(finder->walker, &family, &python);
    if (result < 0 && !finder->has_warned)
        log_warning("recorder %s leaves out the Python functions of process %d, and maybe of "
                    "others: %s",
                    finder->recorder, user.pid,
                    result == -E2BIG ? "too many interpreters run" : strerrordesc_np(-result));
    finder->has_warned |= result < 0;
}

static void *run(void *context)
{
    struct python_finder *finder = context;
    own_work_begin_thread("perftaped-py");
    for (struct queue_item *item; (item = queue_pop(finder->sightings, TIME_NEVER));)
        examine(finder, (struct symbol_job *)item);
    return NULL;
}

static void empty(struct queue *jobs)
{
    for (void *job; jobs && (job = queue_pop(jobs, 0));)
        symbol_job_free(job);
}

struct python_finder *python_finder_hold(struct python_finder *finder)
{
    if (finder)
        finder->references++;
    return finder;
}

void python_finder_drop(struct python_finder *finder)
{
    if (!finder || --finder->references > 0)
        return;
    empty(finder->answers);
    queue_free(finder->answers);
    queue_free(finder->sightings);
    pthread_mutex_destroy(&finder->lock);
    free(finder->recorder);
    free(finder);
}

struct python_finder *python_finder_new(const char *recorder, struct symbolizer *symbolizer,
                                        struct python_walker *walker, const struct error *obstacle)
{
    struct python_finder *finder = calloc(1, sizeof *finder);
    if (!finder)
        return NULL;
    finder->references = 1;
    finder->symbolizer = symbolizer;
    finder->walker = walker;
    finder->obstacle = *obstacle;
    pthread_mutex_init(&finder->lock, NULL);
    if (!(finder->recorder = strdup(recorder)) || !(finder->sightings = queue_new(MAX_WAITING)) ||
        !(finder->answers = queue_new(SIZE_MAX)))
        python_finder_drop(TAKE_POINTER(finder));
    return finder;
}

void python_finder_stop(struct python_finder *finder)
{
    pthread_mutex_lock(&finder->lock);
    struct symbolizer *symbolizer = TAKE_POINTER(finder->symbolizer);
    pthread_mutex_unlock(&finder->lock);
    symbolizer_cancel(symbolizer, finder);
    empty(finder->sightings);
    queue_close(finder->sightings);
    queue_close(finder->answers);
    /* A thread that hangs behind a process's exec is left to end with the daemon. */
    const struct timespec deadline = clock_timespec(clock_read(CLOCK_REALTIME) + WAIT_FOR_THREAD);
    if (finder->has_thread && pthread_timedjoin_np(finder->thread, NULL, &deadline) != 0)
        python_finder_hold(finder);
    else
        python_walker_free(finder->walker);
}

void python_finder_see(struct python_finder *finder, int32_t pid, const struct mapped_code *code)
{
    if (!finder || code->identity.inode == 0 || !python_build_may_be_at(code->path))
        return;
    LOCK_SCOPE(&finder->lock);
    if (!finder->walker) {
        if (!finder->has_warned)
            log_info("recorder %s leaves out Python's functions, because %s", finder->recorder,
                     finder->obstacle.message);
        finder->has_warned = true;
        return;
    }
    if (!finder->symbolizer || !queue_has_room(finder->sightings))
        return;
    if (!finder->has_thread)
        finder->has_thread = pthread_create(&finder->thread, NULL, run, finder) == 0;

    /* A key of its own, since the sandbox must not take it for a file that it had before. */
    const uint64_t now = clock_now();
    const struct code_file file = {
        .key = now,
        .kind = MODULE_FILE,
        .path = (char *)code->path,
        .identity = code->identity,
        .first_mapped = now,
        .user = {.pid = pid, .start = code->start, .size = code->size, .offset = code->offset}};
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = symbol_job_new(JOB_PYTHON);
    if (job && symbol_job_add_file(job, &file))
        queue_push(finder->sightings, &TAKE_POINTER(job)->item, 1);
}
