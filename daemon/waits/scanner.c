#include "daemon/waits/scanner.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

#include "daemon/own_work.h"
#include "daemon/symbols/procfs.h"
#include "lib/base/lock.h"
#include "lib/sched/waits.h"

#define SCAN_EVERY (10 * SECOND)
#define WAIT_FOR_SCAN (3 * SECOND)
#define WAIT_FOR_THREAD SECOND
/* How long the scanner waits for a lane that is behind, in all and at a time. */
#define MAX_PAUSE (500 * MILLISECOND)
#define PAUSE (2 * MILLISECOND)

struct wait_scanner {
    struct waits_programs *programs;
    uint32_t event;
    cpu_list cpus;
    pthread_t thread;
    bool is_running; /* the main thread's */

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t changed;
    struct event_set *events; /* NULL once it is to end */
    uint32_t segment;         /* counts the cuts that have been scanned for, from 1 */
    uint32_t wanted_segment;
    uint64_t scanned_at; /* when the last finished scan began */
    bool has_ended;
    bool is_abandoned; /* so the thread frees the scanner */
};

/* One pass over the threads. */
struct scan {
    struct wait_scanner *scanner;
    uint64_t *sequence; /* numbers the stacks of a stream */
    uint64_t paused;
    struct buffer kernel_stack;
    struct open_wait wait;
    struct open_wait_stacks stacks;
    uint8_t stack[OPEN_WAIT_MAX_STACK];
};

DEFINE_CLEANUP(FILE *, fclose)

static void destroy(struct wait_scanner *scanner)
{
    waits_programs_free(scanner->programs);
    cpu_list_release(&scanner->cpus);
    pthread_cond_destroy(&scanner->changed);
    pthread_mutex_destroy(&scanner->lock);
    free(scanner);
}

struct wait_scanner *wait_scanner_new(struct waits_programs *programs, struct event_set *events,
                                      uint32_t event, const cpu_list *cpus)
{
    struct wait_scanner *scanner = malloc(sizeof *scanner);
    if (!scanner)
        return NULL;
    *scanner = (struct wait_scanner){.event = event,
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .changed = PTHREAD_COND_INITIALIZER,
                                     .events = events,
                                     .segment = 1,
                                     .wanted_segment = 1,
                                     .scanned_at = clock_now()};
    ARRAY_FOR_EACH(cpu, cpus) {
        if (!ARRAY_PUSH(&scanner->cpus, *cpu)) {
            destroy(scanner);
            return NULL;
        }
    }
    scanner->programs = programs;
    return scanner;
}

/* False once the deadline has passed. The lock is held. */
static bool wait_for_change(struct wait_scanner *scanner, uint64_t deadline)
{
    const struct timespec until = clock_deadline(deadline);
    return pthread_cond_clockwait(&scanner->changed, &scanner->lock, CLOCK_MONOTONIC, &until) == 0;
}

/* The number that a thread has in its own PID namespace, or 0. */
static int32_t innermost_id(int32_t tid)
{
    CLEANUP(fclose_pointer) FILE *status = fopen(procfs_path(tid, "status").text, "re");
    CLEANUP(free_pointer) char *line = NULL;
    for (size_t capacity = 0; status && getline(&line, &capacity, status) > 0;)
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            return (int32_t)strtol(strrchr(line, '\t'), NULL, 10);
    return 0;
}

/* A number that names no thread of the process shows that the lock was no mutex. */
static int32_t find_holder(const struct open_wait *wait, int32_t owner)
{
    if (owner <= 0)
        return 0;
    if (innermost_id(wait->tid) == wait->tid)
        return tgkill(wait->pid, owner, 0) == 0 || errno == EPERM ? owner : 0;
    id_list tids = {0};
    int32_t holder = 0;
    procfs_list_ids(procfs_path(wait->pid, "task").text, &tids);
    for (size_t i = 0; holder == 0 && i < tids.count; i++)
        if (innermost_id(tids.items[i]) == owner)
            holder = tids.items[i];
    ARRAY_FREE(&tids);
    return holder;
}

static size_t copied_size(const struct open_wait_stacks *stacks)
{
    return (size_t)stacks->stack_size + stacks->python_size;
}

static bool read_wait(FILE *in, struct scan *scan)
{
    const struct open_wait_stacks *stacks = &scan->stacks;
    if (fread(&scan->wait, sizeof scan->wait, 1, in) != 1)
        return false;
    return !scan->wait.has_stacks ||
           (fread(&scan->stacks, sizeof scan->stacks, 1, in) == 1 &&
            stacks->frame_count <= OPEN_WAIT_MAX_FRAMES &&
            stacks->register_count <= OPEN_WAIT_MAX_REGISTERS &&
            copied_size(stacks) <= sizeof scan->stack &&
            fread(scan->stack, 1, copied_size(stacks), in) == copied_size(stacks));
}

/* False if the scanner is to end. */
static bool hand_over(struct scan *scan, const struct wait_note *note, const struct wait_dump *dump)
{
    struct wait_scanner *scanner = scan->scanner;
    LOCK_SCOPE(&scanner->lock);
    while (scanner->events && dump && scan->paused < MAX_PAUSE &&
           event_set_is_behind(scanner->events)) {
        wait_for_change(scanner, clock_now() + PAUSE);
        scan->paused += PAUSE;
    }
    if (scanner->events)
        event_set_add_open_wait(scanner->events, note, dump);
    return scanner->events != NULL;
}

static bool note_wait(struct scan *scan)
{
    const struct open_wait *wait = &scan->wait;
    const struct open_wait_stacks *stacks = &scan->stacks;
    const cpu_list *cpus = &scan->scanner->cpus;
    if (cpus->count > 0 && !cpu_list_has(cpus, wait->cpu))
        return true;
    struct wait_note note = {.event = (int32_t)scan->scanner->event,
                             .pid = wait->pid,
                             .tid = wait->tid,
                             .cpu = wait->cpu,
                             .began = wait->began,
                             .woken = wait->woken,
                             .seen = wait->seen,
                             .state = wait->state,
                             .is_older = wait->is_older};
    if (!wait->has_stacks)
        return hand_over(scan, &note, NULL);

    uint64_t frames[OPEN_WAIT_MAX_FRAMES];
    memcpy(frames, stacks->frames, sizeof frames);
    wait_stack_encode((struct stack){frames, stacks->frame_count}, &scan->kernel_stack);
    note.kernel_stack = buffer_bytes(&scan->kernel_stack);
    note.sequence = ++*scan->sequence;
    note.holder_tid = find_holder(wait, stacks->lock_owner);
    const struct wait_dump dump = {
        .abi = stacks->is_32_bit ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64,
        .copy = {.registers = {(const uint8_t *)stacks->registers,
                               stacks->register_count * sizeof *stacks->registers},
                 .stack = {scan->stack, stacks->stack_size},
                 .taken = {scan->stack + stacks->stack_size, stacks->python_size}}};
    return hand_over(scan, &note, &dump);
}

static void scan_threads(struct wait_scanner *scanner, uint32_t segment, bool is_at_cut,
                         uint64_t *sequence)
{
    const uint64_t began = clock_now();
    struct scan scan = {.scanner = scanner, .sequence = sequence};
    CLEANUP(close_descriptor)
    int descriptor = waits_programs_scan(scanner->programs, segment, is_at_cut);
    CLEANUP(fclose_pointer) FILE *in = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    if (in)
        take_descriptor(&descriptor);
    while (in && read_wait(in, &scan) && note_wait(&scan))
        continue;
    buffer_free(&scan.kernel_stack);

    LOCK_SCOPE(&scanner->lock);
    if (in && feof(in))
        scanner->scanned_at = began;
    else if (scanner->events)
        event_set_add_gap(scanner->events, GAP_THREADS_MISSED, scanner->scanned_at, clock_now(),
                          NO_CPU, (int32_t)scanner->event);
}

static void *run(void *context)
{
    struct wait_scanner *scanner = context;
    uint64_t sequence = 0;
    own_work_begin_thread("perftaped-waits");
    pthread_mutex_lock(&scanner->lock);
    for (;;) {
        const uint64_t deadline = clock_now() + SCAN_EVERY;
        while (scanner->events && scanner->wanted_segment == scanner->segment &&
               wait_for_change(scanner, deadline))
            continue;
        if (!scanner->events)
            break;
        const uint32_t segment = scanner->segment, next = scanner->wanted_segment;
        pthread_mutex_unlock(&scanner->lock);
        scan_threads(scanner, segment, next != segment, &sequence);
        pthread_mutex_lock(&scanner->lock);
        scanner->segment = next;
        pthread_cond_broadcast(&scanner->changed);
    }
    scanner->has_ended = true;
    const bool is_abandoned = scanner->is_abandoned;
    pthread_cond_broadcast(&scanner->changed);
    pthread_mutex_unlock(&scanner->lock);
    if (is_abandoned)
        destroy(scanner);
    return NULL;
}

int wait_scanner_start(struct wait_scanner *scanner)
{
    if (scanner->is_running)
        return 0;
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    const int result = -pthread_create(&scanner->thread, NULL, run, scanner);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    scanner->is_running = result == 0;
    return result;
}

void wait_scanner_cut(struct wait_scanner *scanner)
{
    if (!scanner->is_running)
        return;
    const uint64_t deadline = clock_now() + WAIT_FOR_SCAN;
    LOCK_SCOPE(&scanner->lock);
    /* A thread that has not finished the last one would keep every cut waiting. */
    const bool is_stuck = scanner->wanted_segment != scanner->segment;
    scanner->wanted_segment++;
    pthread_cond_broadcast(&scanner->changed);
    while (!is_stuck && scanner->segment != scanner->wanted_segment &&
           wait_for_change(scanner, deadline))
        continue;
    if (scanner->segment != scanner->wanted_segment)
        event_set_add_gap(scanner->events, GAP_THREADS_MISSED, scanner->scanned_at, clock_now(),
                          NO_CPU, (int32_t)scanner->event);
}

void wait_scanner_free(struct wait_scanner *scanner)
{
    const uint64_t deadline = clock_now() + WAIT_FOR_THREAD;
    const pthread_t thread = scanner->thread;
    pthread_mutex_lock(&scanner->lock);
    scanner->events = NULL;
    pthread_cond_broadcast(&scanner->changed);
    while (scanner->is_running && !scanner->has_ended && wait_for_change(scanner, deadline))
        continue;
    const bool is_abandoned = scanner->is_abandoned = scanner->is_running && !scanner->has_ended;
    pthread_mutex_unlock(&scanner->lock);
    if (is_abandoned) {
        pthread_detach(thread);
        return;
    }
    if (scanner->is_running)
        pthread_join(thread, NULL);
    destroy(scanner);
}
