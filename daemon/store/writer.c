#include "daemon/store/writer.h"

#include <errno.h>
#include <semaphore.h>
#include <sys/stat.h>

#include "daemon/own_work.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/base/lock.h"
#include "lib/base/quantity.h"
#include "lib/base/queue.h"

#define QUEUE_SIZE (8 * MIB)
/* A longer segment packs better; a shorter one makes fetches tighter and damage smaller. */
#define SEGMENT_SIZE (4 * MIB)
#define SEGMENT_AGE MINUTE
#define RETRY_INTERVAL SECOND
#define FLIGHT_PARTS 8

/* What an input hands to the writer's thread. */
struct message {
    struct queue_item item;
    struct writer_input *input;
    struct buffer blocks;
    struct segment_part part;
};

struct writer_input {
    struct writer *writer;
    struct store *store;
    struct message spare; /* for when there is no memory for one */
    sem_t spare_returned;
    struct message closing; /* its part has only the last losses */

    /* Under the writer's lock. */
    struct writer_input *next;
    writer_cut_request *request_cut; /* NULL once its stream has ended */
    void *context;
    uint64_t stream_end;   /* or 0 */
    uint64_t rotate_after; /* the first segment to end after this ends the file; or TIME_NEVER */
    uint64_t ended_until;  /* all segments up to this time are stored, or counted as lost */

    /* Only the writer's thread uses the rest. A file is made when there is something to put in it.
     */
    bool follows_pause;
    uint64_t paused_at; /* the end of an earlier stream that was not all stored yet, or 0 */
    struct stored_file *file;
    int descriptor;
    uint64_t file_began;
    uint64_t cut_asked_at; /* 0 unless a cut is awaited */
    uint64_t written_at;   /* of the last write */
    uint64_t synced_until;
    uint64_t unsynced_samples;
    bool is_dirty;
    bool is_name_synced;

    struct timebase timebase;
    uint64_t segment_began;
    uint64_t segment_size;
    uint64_t segment_samples;
    uint64_t stored_until;
    bool is_dropping; /* the rest of a segment is useless without the part that was not stored */
    enum loss_kind drop_kind;
};

struct writer {
    struct root *root;
    struct host_notes *host;
    writer_upkeep *upkeep;
    void *context;
    struct queue *queue;
    pthread_t thread;
    bool has_thread;
    bool has_finished_file; /* since the last upkeep */

    pthread_mutex_t lock;
    struct writer_input *inputs; /* any thread adds at the front; only the writer's takes out */
    struct queue *watcher;
};

DEFINE_CLEANUP(struct writer *, writer_free)

static void finish_file(struct writer_input *input, bool is_rotation)
{
    if (!input->file)
        return;
    close_descriptor(&input->descriptor);
    input->is_dirty = false;
    input->writer->has_finished_file = true;
    store_finish_file(input->store, TAKE_POINTER(input->file), is_rotation);
}

/* Ends the file, and begins to drop the segment. */
static void fail(struct writer_input *input, int code, const struct error *error)
{
    input->is_dropping = true;
    input->drop_kind = code == -ENOSPC || code == -EDQUOT ? LOSS_DISK_FULL
                       : code == -ENOMEM                  ? LOSS_NO_MEMORY
                       : code == -ENOENT                  ? LOSS_REMOVED
                                                          : LOSS_WRITE_FAILED;
    store_report_problem(input->store, error);
    finish_file(input, false);
}

static int append(struct writer_input *input, struct bytes blocks, struct error *error)
{
    struct stat status;
    if (input->file->path && fstat(input->descriptor, &status) == 0 && status.st_nlink == 0)
        return error_set(error, -ENOENT, "%s was removed while it was being written",
                         stored_file_describe(input->file));
    const int result = io_write_all(input->descriptor, blocks.data, blocks.size);
    if (result == 0)
        return 0;
    const bool is_whole = ftruncate(input->descriptor, (off_t)input->file->contents.size) == 0;
    return error_set_errno(error, result, "cannot write %s%s", stored_file_describe(input->file),
                           is_whole ? "" : ", nor cut off its last part");
}

static bool is_same_timebase(const struct timebase *left, const struct timebase *right)
{
    return strcmp(left->boot_id, right->boot_id) == 0 &&
           llabs(left->wall_offset - right->wall_offset) < (int64_t)(10 * MILLISECOND);
}

static bool write_blocks(struct writer_input *input, const struct timebase *timebase,
                         struct bytes blocks, const struct segment_part *part)
{
    struct error error;
    if (input->file && !is_same_timebase(&input->file->timebase, timebase))
        finish_file(input, false);
    if (!input->file) {
        input->descriptor =
            store_begin_file(input->store, timebase, part->started, &input->file, &error);
        input->is_name_synced = false;
        input->synced_until = part->started;
        input->unsynced_samples = 0;
    }
    const int result = input->file ? append(input, blocks, &error) : input->descriptor;
    if (result < 0 || !input->file) {
        fail(input, result, &error);
        return false;
    }
    input->is_dirty = input->file->path;
    input->written_at = clock_now();
    input->unsynced_samples += part->samples;
    store_count_written(input->store, input->file, blocks.size, part);
    return true;
}

static void sync_file(struct writer_input *input)
{
    int result = fdatasync(input->descriptor) < 0 ? -errno : 0;
    if (result == 0 && !input->is_name_synced)
        input->is_name_synced = root_sync_name(input->file->path) == 0;
    if (result < 0) {
        /* The kernel may have thrown away the pages that it could not write. */
        struct error error;
        error_set_errno(&error, result, "cannot sync %s", stored_file_describe(input->file));
        fail(input, result, &error);
        store_add_loss(input->store, input->drop_kind, &input->timebase,
                       (struct gap_note){.from = input->synced_until,
                                         .until = input->written_at,
                                         .lost = input->unsynced_samples,
                                         .certainty = GAP_AT_MOST});
    }
    input->is_dirty = false;
    input->synced_until = input->written_at;
    input->unsynced_samples = 0;
}

/* Each loss gets a segment of its own, so this is only for between the stream's segments. */
static void write_losses(struct writer_input *input)
{
    const struct store_contents *contents = store_contents(input->store);
    for (enum loss_kind kind = 0; kind < LOSS_KINDS; kind++) {
        const struct loss loss = contents->losses[kind];
        if (!loss.gap.cause)
            continue;
        CLEANUP(buffer_free) struct buffer blocks = {0};
        const struct note note = {.type = NOTE_GAP, .gap = loss.gap};
        const uint64_t time = loss.gap.until;
        if (host_notes_append(input->writer->host, &blocks, contents->name, loss.timebase, time,
                              &note) < 0) {
            struct error error;
            fail(input, error_no_memory(&error), &error);
            return;
        }
        const struct segment_part part = {
            .started = time, .time_min = loss.gap.from, .time_max = time};
        if (!write_blocks(input, &loss.timebase, buffer_bytes(&blocks), &part))
            return;
        /* Making the file may have found more that is lost, which stays for the next time. */
        store_settle_loss(input->store, kind, loss.gap.lost);
    }
}

static void begin_segment(struct writer_input *input, const struct segment_part *part)
{
    input->timebase.wall_offset = part->wall_offset;
    input->segment_began = input->stored_until = part->started;
    input->segment_size = input->segment_samples = 0;
    input->is_dropping = false;
    if (input->follows_pause)
        store_note_resumption(input->store, &input->timebase, input->paused_at, part->started);
    input->follows_pause = false;
    write_losses(input);
}

static void add_losses(struct writer_input *input, enum loss_kind kind, struct gap_note sum)
{
    sum.cause = NULL; /* the kind gives it */
    if (sum.lost > 0)
        store_add_loss(input->store, kind, &input->timebase, sum);
}

/* The blocks' own gaps go with them, so their counts are added. */
static void drop_blocks(struct writer_input *input, const struct segment_part *part)
{
    struct gap_note gap = {.from =
                               MAX(input->segment_began, MIN(input->stored_until, part->time_min)),
                           .until = part->time_max,
                           .lost = part->samples};
    store_add_loss(input->store, input->drop_kind, &input->timebase, gap);
    add_losses(input, input->drop_kind, part->losses);
}

/* A file is only part of a quota, so that retention has something to delete when it is reached. */
static uint64_t file_size_limit(const struct store_config *config)
{
    return config->mode == MODE_FLIGHT ? config->flight_size / FLIGHT_PARTS
                                       : MIN(config->rotate_size, config->keep_size / 2);
}

static bool is_full(const struct writer_input *input, const struct store_config *config)
{
    const struct stored_file *file = input->file;
    return file && (file->contents.size >= file_size_limit(config) ||
                    (file->place == PLACE_MEMORY) != (config->mode == MODE_FLIGHT));
}

static uint64_t rotation_time(const struct writer_input *input, const struct store_config *config)
{
    const uint64_t age = config->mode == MODE_FLIGHT ? TIME_NEVER : config->rotate_every;
    return time_add(input->file_began, MIN(age, config->keep_for));
}

static bool take_rotation_request(struct writer_input *input, uint64_t time)
{
    LOCK_SCOPE(&input->writer->lock);
    const bool is_due = time >= input->rotate_after;
    if (is_due)
        input->rotate_after = TIME_NEVER;
    return is_due;
}

/* Whoever waits for a segment that is cut short must wait for the next too. */
static void end_segment(struct writer_input *input, uint64_t time, bool is_cut_short)
{
    const struct store_config config = store_settings(input->store);
    const bool ends_file = (!is_cut_short && take_rotation_request(input, time)) ||
                           is_full(input, &config) || time >= rotation_time(input, &config);
    if (!input->is_dropping)
        store_report_problem(input->store, NULL);
    if (ends_file) {
        finish_file(input, true);
        input->file_began = time;
    }
    input->cut_asked_at = input->segment_size = input->segment_samples = 0;
    input->segment_began = time;
    store_note_segment_end(input->store, &input->timebase, time);

    LOCK_SCOPE(&input->writer->lock);
    if (!is_cut_short)
        input->ended_until = time;
    if (input->writer->watcher)
        queue_wake(input->writer->watcher);
}

static void write_part(struct writer_input *input, struct bytes blocks,
                       const struct segment_part *part)
{
    if (part->is_first)
        begin_segment(input, part);
    if (input->is_dropping || !write_blocks(input, &input->timebase, blocks, part)) {
        drop_blocks(input, part);
    } else {
        input->segment_size += blocks.size;
        input->segment_samples += part->samples;
        input->stored_until = MAX(input->stored_until, part->time_max);
        if (part->samples > 0)
            store_report_problem(input->store, NULL);
    }
    if (part->is_last)
        end_segment(input, part->ended, part->is_cut_short);
}

static uint64_t cut_time(const struct writer_input *input, const struct store_config *config)
{
    if (input->cut_asked_at)
        return input->cut_asked_at + RETRY_INTERVAL;
    const bool is_large = is_full(input, config) || input->segment_size >= SEGMENT_SIZE;
    if (is_large && input->segment_samples > 0)
        return 0;
    /* With a tiny limit a segment's description alone is too much, and must not cause a cut. */
    const uint64_t age = is_large || store_has_problem(input->store) || input->is_dropping
                             ? RETRY_INTERVAL
                             : SEGMENT_AGE;
    return MIN(input->segment_began + age, rotation_time(input, config));
}

/* Syncs, or asks for a cut, if it is time to. Returns when it is next due. */
static uint64_t do_due_work(struct writer_input *input, uint64_t now)
{
    const struct store_config config = store_settings(input->store);
    const uint64_t sync_time = time_add(input->synced_until, config.sync_every);
    if (input->is_dirty && now >= sync_time)
        sync_file(input);
    if (now >= cut_time(input, &config)) {
        input->cut_asked_at = now;
        LOCK_SCOPE(&input->writer->lock);
        if (input->request_cut)
            input->request_cut(input->context);
    }
    return MIN(cut_time(input, &config), input->is_dirty ? sync_time : TIME_NEVER);
}

static void remove_input(struct writer *writer, struct writer_input *input)
{
    add_losses(input, LOSS_NO_MEMORY, input->closing.part.losses);
    write_losses(input);
    finish_file(input, false);
    LOCK_SCOPE(&writer->lock);
    struct writer_input **link = &writer->inputs;
    while (*link != input)
        link = &(*link)->next;
    *link = input->next;
    sem_destroy(&input->spare_returned);
    free(input);
    if (writer->watcher)
        queue_wake(writer->watcher);
}

static void take_message(struct writer *writer, struct message *message)
{
    struct writer_input *input = message->input;
    if (message == &input->closing) {
        remove_input(writer, input);
        return;
    }
    write_part(input, buffer_bytes(&message->blocks), &message->part);
    buffer_free(&message->blocks);
    if (message == &input->spare)
        sem_post(&input->spare_returned);
    else
        free(message);
}

static struct writer_input *first_input(struct writer *writer)
{
    LOCK_SCOPE(&writer->lock);
    return writer->inputs;
}

static void *run(void *context)
{
    struct writer *writer = context;
    own_work_begin_thread("perftaped-write");
    for (uint64_t deadline = 0;;) {
        struct queue_item *item = queue_pop(writer->queue, deadline);
        if (item)
            take_message(writer, (struct message *)item);
        else if (queue_is_finished(writer->queue))
            return NULL;
        const uint64_t now = clock_now();
        deadline = writer->upkeep(writer->context, now, writer->has_finished_file);
        writer->has_finished_file = false;
        for (struct writer_input *input = first_input(writer); input; input = input->next) {
            const uint64_t due = do_due_work(input, now);
            deadline = MIN(deadline, writer->has_finished_file ? 0 : due);
        }
    }
}

int writer_new(struct root *root, struct host_notes *host, writer_upkeep *upkeep, void *context,
               struct writer **made, struct error *error)
{
    CLEANUP(writer_free_pointer) struct writer *writer = malloc(sizeof *writer);
    if (writer)
        *writer = (struct writer){
            root, host, upkeep, context, queue_new(QUEUE_SIZE), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!writer || !writer->queue)
        return error_no_memory(error);
    const int result = -pthread_create(&writer->thread, NULL, run, writer);
    if (result < 0)
        return error_set_errno(error, result, "cannot start the writer's thread");
    writer->has_thread = true;
    *made = TAKE_POINTER(writer);
    return 0;
}

void writer_finish(struct writer *writer)
{
    if (!writer || !writer->has_thread)
        return;
    queue_close(writer->queue);
    pthread_join(writer->thread, NULL);
    writer->has_thread = false;
}

void writer_free(struct writer *writer)
{
    writer_finish(writer);
    if (writer)
        queue_free(writer->queue);
    free(writer);
}

struct queue *writer_queue(const struct writer *writer)
{
    return writer->queue;
}

size_t writer_count_inputs(struct writer *writer, const struct store *store)
{
    LOCK_SCOPE(&writer->lock);
    size_t count = 0;
    for (const struct writer_input *input = writer->inputs; input; input = input->next)
        count += input->store == store;
    return count;
}

void writer_watch(struct writer *writer, struct queue *queue)
{
    LOCK_SCOPE(&writer->lock);
    writer->watcher = queue;
}

bool writer_has_reached(struct writer *writer, const text_list *recorders, uint64_t time,
                        enum writer_demand demand, bool asks)
{
    bool has_reached = true;
    LOCK_SCOPE(&writer->lock);
    for (struct writer_input *input = writer->inputs; input; input = input->next) {
        if (!store_is_selected(input->store, recorders) ||
            (demand == DEMAND_ROTATION && store_settings(input->store).mode == MODE_FLIGHT))
            continue;
        if (asks && demand == DEMAND_ROTATION)
            input->rotate_after = time;
        if (input->ended_until >= time)
            continue;
        has_reached = false;
        if (asks && input->request_cut)
            input->request_cut(input->context);
    }
    return has_reached;
}

struct writer_input *writer_input_open(struct store *store, writer_cut_request *request_cut,
                                       void *context)
{
    struct writer_input *input = malloc(sizeof *input);
    if (!input)
        return NULL;
    struct writer *writer = store_writer(store);
    const uint64_t now = clock_now();
    *input = (struct writer_input){.writer = writer,
                                   .store = store,
                                   .closing.input = input,
                                   .request_cut = request_cut,
                                   .context = context,
                                   .rotate_after = TIME_NEVER,
                                   .ended_until = now,
                                   .follows_pause = true,
                                   .descriptor = -1,
                                   .file_began = now,
                                   .timebase = timebase_now(writer->root),
                                   .segment_began = now,
                                   .stored_until = now};
    sem_init(&input->spare_returned, 0, 0);
    LOCK_SCOPE(&writer->lock);
    for (const struct writer_input *other = writer->inputs; other; other = other->next) {
        if (other->store != store)
            continue;
        input->follows_pause &= !other->request_cut;
        input->paused_at = MAX(input->paused_at, other->stream_end);
    }
    input->next = writer->inputs;
    writer->inputs = input;
    queue_wake(writer->queue);
    return input;
}

void writer_input_put(struct writer_input *input, struct buffer *blocks, struct segment_part part)
{
    if (blocks->size == 0)
        return;
    struct queue *queue = input->writer->queue;
    queue_wait_for_room(queue, TIME_NEVER);
    struct message *made = malloc(sizeof *made), *message = made ? made : &input->spare;
    *message = (struct message){.input = input, .blocks = *blocks, .part = part};
    *blocks = (struct buffer){0};
    queue_push(queue, &message->item, sizeof *message + message->blocks.capacity);
    if (!made)
        TEMP_FAILURE_RETRY(sem_wait(&input->spare_returned));
}

void writer_input_lose(struct writer_input *input, struct gap_note losses)
{
    input->closing.part.losses = losses;
}

void writer_input_end(struct writer_input *input, uint64_t time)
{
    LOCK_SCOPE(&input->writer->lock);
    input->request_cut = NULL;
    input->stream_end = time;
}

void writer_input_close(struct writer_input *input)
{
    if (!input)
        return;
    LOCK_SCOPE(&input->writer->lock);
    input->request_cut = NULL;
    queue_push(input->writer->queue, &input->closing.item, 0);
}
