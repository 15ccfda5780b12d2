#include "daemon/process/annotator.h"

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/drain/batch_pool.h"
#include "daemon/log.h"
#include "daemon/own_work.h"
#include "daemon/process/haste.h"
#include "daemon/process/mapping_watch.h"
#include "daemon/process/process_scan.h"
#include "daemon/python/finder.h"
#include "daemon/store/writer.h"
#include "daemon/symbols/procfs.h"
#include "daemon/symbols/symbolizer.h"
#include "lib/base/clock.h"
#include "lib/segment/builder.h"

/* The kernel's symbols keep the symbolizer busy for longer than a short script runs. */
#define INTERPRETERS_FIRST (100 * MILLISECOND)

struct annotator {
    struct annotator_options options;
    pthread_t thread;
    struct mapping_watch *watch; /* or NULL */
    char *scope_cgroup;
    struct queue *batches;
    struct queue *answers;
    atomic_bool awaits_names; /* otherwise names go out with the next batch, which saves a wakeup */
    atomic_bool wants_scan;
    atomic_bool is_closing;
    atomic_bool may_need_haste; /* the next flush tells, since the process may be out of scope */

    /* The rest is the thread's. */
    struct process_scan *scan;
    struct builder *builder;
    uint64_t hasty_birth; /* of the youngest process that needs haste, or 0 */
    uint64_t next_flush;
    uint64_t names_held_until;
};

static void write_blocks(void *context, struct buffer *blocks, struct segment_part part)
{
    const struct annotator *annotator = context;
    writer_input_put(annotator->options.output, blocks, part);
}

static void deliver_answer(void *client, struct symbol_job *job)
{
    struct annotator *annotator = client;
    const bool is_urgent = job->kind == JOB_UNWIND;
    queue_push(annotator->answers, &job->item, 0);
    if (is_urgent || annotator->awaits_names)
        queue_wake(annotator->batches);
}

static void submit_job(void *context, struct symbol_job *job)
{
    struct annotator *annotator = context;
    job->client = annotator;
    job->deliver = deliver_answer;
    symbolizer_submit(annotator->options.symbolizer, job);
}

static void request_cut(void *context)
{
    const struct annotator *annotator = context;
    annotator->options.request_cut(annotator->options.context);
}

static void request_records(void *context, uint16_t lane)
{
    const struct annotator *annotator = context;
    annotator->options.request_records(annotator->options.context, lane);
}

static bool reads_processes(const struct annotator *annotator)
{
    ARRAY_FOR_EACH(event, &annotator->options.stream->events)
        if (event->flags & EVENT_IS_UNWOUND)
            return annotator->options.wants_runtimes;
    return false;
}

static void hear_of_haste(void *context)
{
    struct annotator *annotator = context;
    if (reads_processes(annotator) && !atomic_exchange(&annotator->may_need_haste, true))
        queue_wake(annotator->batches);
}

static void hasten(struct annotator *annotator, uint64_t born)
{
    const uint64_t now = clock_now();
    born = MAX(born, time_subtract(now, HASTE_MIDDLE_AGE));
    annotator->hasty_birth = MAX(annotator->hasty_birth, MAX(born, 1U));
    annotator->next_flush =
        MIN(annotator->next_flush, haste_next_flush(annotator->hasty_birth, now));
}

/* The first flush after a hold has run out asks for names, and the one after begins another. */
static void hold_names(struct annotator *annotator, uint64_t now)
{
    if (annotator->names_held_until == 0)
        annotator->names_held_until = now + HASTE_HOLDS_NAMES_FOR;
    else if (now >= annotator->names_held_until)
        annotator->names_held_until = 0;
    builder_hold_names(annotator->builder, annotator->names_held_until);
}

/* Returns when to call it again. */
static uint64_t flush_in_haste(struct annotator *annotator, uint64_t now)
{
    const int32_t pid = process_scan_take_hasty(annotator->scan);
    if (pid != 0 && reads_processes(annotator))
        hasten(annotator, procfs_start_time(pid));
    if (atomic_exchange(&annotator->may_need_haste, false)) {
        annotator->next_flush = MIN(annotator->next_flush, now + HASTE_LEAST_INTERVAL);
        hold_names(annotator, now);
    }
    if (now >= annotator->next_flush && !annotator->is_closing) {
        hold_names(annotator, now);
        for (uint16_t lane = 0; lane < annotator->options.lane_count; lane++)
            request_records(annotator, lane);
        annotator->next_flush = haste_next_flush(annotator->hasty_birth, now);
    }
    return annotator->is_closing ? TIME_NEVER : annotator->next_flush;
}

/* Waits for work until the deadline, and takes it. Returns whether the annotator is closing. */
static bool take_work(struct annotator *annotator, uint64_t deadline)
{
    annotator->awaits_names = deadline != TIME_NEVER;
    if (annotator->awaits_names ? !queue_wait(annotator->answers, 0) : !annotator->is_closing)
        queue_wait(annotator->batches, MIN(deadline, flush_in_haste(annotator, clock_now())));
    const bool is_closing = annotator->is_closing;
    for (struct queue_item *item = queue_pop_all(annotator->batches), *next; item; item = next) {
        next = item->next;
        builder_add_batch(annotator->builder, (struct batch *)item);
        batch_release((struct batch *)item);
    }
    for (struct queue_item *item = queue_pop_all(annotator->answers), *next; item; item = next) {
        next = item->next;
        if (((struct symbol_job *)item)->wants_haste)
            hasten(annotator, 0);
        builder_add_answer(annotator->builder, (struct symbol_job *)item);
        symbol_job_free((struct symbol_job *)item);
    }
    if (atomic_exchange(&annotator->wants_scan, false))
        process_scan_start(annotator->scan);
    if (is_closing)
        builder_end_lanes(annotator->builder);
    return is_closing;
}

static void *run(void *context)
{
    struct annotator *annotator = context;
    struct builder *builder = annotator->builder;
    own_work_begin_thread("perftaped-notes");
    process_scan_attach(annotator->scan, builder_processes(builder), annotator->options.stream,
                        annotator->options.wants_arguments);
    uint64_t load_kernel_at =
        annotator->options.wants_runtimes ? clock_now() + INTERPRETERS_FIRST : 0;
    for (uint64_t deadline = load_kernel_at;;) {
        const bool is_closing = take_work(annotator, deadline);
        deadline = 0;
        if (clock_now() >= load_kernel_at) {
            builder_load_kernel(builder);
            load_kernel_at = TIME_NEVER;
        }
        /* Records and samples wait while /proc is being read, but batches are taken in between. */
        if (process_scan_step(annotator->scan) ||
            process_scan_make_up(annotator->scan, builder_apply_records(builder)))
            continue;
        deadline = builder_advance(builder, clock_now());
        deadline = MIN(deadline, load_kernel_at);
        if (is_closing && builder_is_idle(builder))
            break;
        process_scan_sweep(annotator->scan);
    }
    writer_input_lose(annotator->options.output, builder_untold_losses(builder));
    if (builder_owes_gap(builder))
        log_error("recorder %s: out of memory, so the end of the recording is incomplete",
                  annotator->options.stream->recorder);
    return NULL;
}

static void destroy(struct annotator *annotator)
{
    mapping_watch_stop(annotator->watch);
    free(annotator->scope_cgroup);
    symbolizer_cancel(annotator->options.symbolizer, annotator);
    for (void *job; annotator->answers && (job = queue_pop(annotator->answers, 0));)
        symbol_job_free(job);
    queue_free(annotator->answers);
    queue_free(annotator->batches);
    builder_free(annotator->builder);
    process_scan_free(annotator->scan);
    python_finder_drop(annotator->options.python);
    free(annotator);
}

DEFINE_CLEANUP(struct annotator *, destroy)

int annotator_new(const struct annotator_options *options, struct annotator **result,
                  struct error *error)
{
    CLEANUP(destroy_pointer) struct annotator *annotator = calloc(1, sizeof *annotator);
    if (!annotator)
        return error_no_memory(error);
    annotator->options = *options;
    annotator->next_flush = TIME_NEVER;
    python_finder_hold(options->python);
    if (options->scope_cgroup)
        annotator->scope_cgroup = strdup(options->scope_cgroup);
    annotator->batches = queue_new(SIZE_MAX);
    annotator->answers = queue_new(SIZE_MAX);
    annotator->scan = process_scan_new(options->scope_pid, options->scope_cgroup, options->python);
    if (annotator->scan)
        annotator->builder =
            builder_new(&(struct builder_options){.stream = options->stream,
                                                  .host = process_scan_host(annotator->scan),
                                                  .lane_count = options->lane_count,
                                                  .wants_symbols = options->wants_symbols,
                                                  .wants_runtimes = options->wants_runtimes,
                                                  .write = write_blocks,
                                                  .ask = submit_job,
                                                  .request_cut = request_cut,
                                                  .request_records = request_records,
                                                  .context = annotator});
    if (!annotator->batches || !annotator->answers || !annotator->builder)
        return error_no_memory(error);
    const int failure = pthread_create(&annotator->thread, NULL, run, annotator);
    if (failure)
        return error_set_errno(error, -failure, "cannot start a thread");
    *result = TAKE_POINTER(annotator);
    return 0;
}

static bool samples_user_code(const struct stream *stream)
{
    ARRAY_FOR_EACH(event, &stream->events)
        if (event->flags & (EVENT_HAS_IP | EVENT_HAS_STACK))
            return true;
    return false;
}

void annotator_scan(struct annotator *annotator)
{
    const struct annotator_options *options = &annotator->options;
    if (options->wants_symbols && !annotator->watch && samples_user_code(options->stream))
        annotator->watch =
            mapping_watch_start(symbolizer_kept_files(options->symbolizer), options->python,
                                (struct haste_listener){hear_of_haste, annotator},
                                options->scope_pid, annotator->scope_cgroup);
    annotator->wants_scan = true;
    queue_wake(annotator->batches);
}

void annotator_submit(struct annotator *annotator, struct batch *batch)
{
    queue_push(annotator->batches, &batch->item, 0);
}

uint64_t annotator_lost_samples(const struct annotator *annotator)
{
    return builder_lost_samples(annotator->builder);
}

void annotator_free(struct annotator *annotator)
{
    if (!annotator)
        return;
    annotator->is_closing = true;
    queue_wake(annotator->batches);
    pthread_join(annotator->thread, NULL);
    destroy(annotator);
}
