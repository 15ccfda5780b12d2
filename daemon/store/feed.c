/* A stream's way into a store: when its segments and files end, and what becomes of a failure. */
#include <errno.h>

#include "daemon/store/desk.h"
#include "daemon/store/state.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

/* A longer segment packs better; a shorter one makes fetches tighter and damage smaller. */
#define SEGMENT_SIZE (4 * MIB)
#define SEGMENT_AGE MINUTE
#define RETRY_INTERVAL SECOND
#define FLIGHT_PARTS 8

struct feed *feed_open(struct store *store, feed_cut_request *request_cut, void *context)
{
    struct feed *feed = malloc(sizeof *feed);
    if (!feed)
        return NULL;
    const uint64_t now = clock_now();
    *feed = (struct feed){.store = store,
                          .request_cut = request_cut,
                          .context = context,
                          .follows_pause = true,
                          .rotate_after = TIME_NEVER,
                          .spare.feed = feed,
                          .farewell.feed = feed,
                          .ended_until = now,
                          .descriptor = -1,
                          .file_began = now,
                          .era = storage_era_now(store->storage),
                          .segment_began = now,
                          .stored_until = now};
    sem_init(&feed->spare_returned, 0, 0);
    LOCK_STORAGE(store->storage);
    for (const struct feed *other = store->feeds; other; other = other->next)
        feed->follows_pause &= !other->request_cut;
    feed->next = store->feeds;
    store->feeds = feed;
    queue_wake(store->storage->deliveries);
    return feed;
}

void feed_put(struct feed *feed, struct buffer *blocks)
{
    if (blocks->size == 0)
        return;
    struct queue *queue = feed->store->storage->deliveries;
    queue_wait_for_room(queue, TIME_NEVER);
    struct delivery *made = malloc(sizeof *made), *delivery = made ? made : &feed->spare;
    *delivery = (struct delivery){.feed = feed, .blocks = *blocks};
    *blocks = (struct buffer){0};
    queue_push(queue, &delivery->item, sizeof *delivery + delivery->blocks.capacity);
    if (!made)
        TEMP_FAILURE_RETRY(sem_wait(&feed->spare_returned));
}

void feed_close(struct feed *feed)
{
    if (!feed)
        return;
    LOCK_STORAGE(feed->store->storage);
    feed->request_cut = NULL;
    queue_push(feed->store->storage->deliveries, &feed->farewell.item, 0);
}

/* The time without a stream, in the era of the recording before it: no other can express it. */
static void note_pause(struct feed *feed, uint64_t resumed)
{
    struct store *store = feed->store;
    const struct store_config config = store_settings(store);
    struct loss pause = store->pause;
    feed->follows_pause = false;
    if (!pause.gap.cause || !config.is_always_on)
        return;
    pause.gap.certainty = GAP_UNKNOWN;
    if (era_is_this_boot(&pause.era, store->storage)) {
        pause.era = feed->era;
        pause.gap.until = resumed;
    } else {
        const int64_t by_wall = (int64_t)resumed + feed->era.wall_offset - pause.era.wall_offset;
        pause.gap.until = (uint64_t)MAX(by_wall, (int64_t)(pause.gap.from + resumed));
    }
    if (pause.gap.until > pause.gap.from)
        store_add_loss(store, LOSS_PAUSE, &pause.era, pause.gap);
}

/* Only between segments. */
static bool write_losses(struct feed *feed)
{
    struct store *store = feed->store;
    for (enum loss_kind kind = 0; kind < LOSS_KINDS; kind++) {
        const struct loss loss = store->losses[kind];
        if (!loss.gap.cause)
            continue;
        CLEANUP(buffer_free) struct buffer blocks = {0};
        const struct note note = {.type = NOTE_GAP, .gap = loss.gap};
        const uint64_t time = loss.gap.until;
        if (storage_append_note(store->storage, &blocks, store->name, &loss.era, time, &note) < 0) {
            struct error error;
            feed_fail(feed, error_no_memory(&error), &error);
            return false;
        }
        const struct holding_contents adds = {.from = time, .reach = loss.gap.from, .until = time};
        if (!feed_file_write(feed, &loss.era, buffer_bytes(&blocks), &adds))
            return false;

        /* Making the file may have found more that is lost. */
        LOCK_STORAGE(store->storage);
        struct gap_note *left = &store->losses[kind].gap;
        left->lost -= loss.gap.lost;
        left->cause = left->lost ? left->cause : NULL;
    }
    return true;
}

static void begin_segment(struct feed *feed, const struct block_header *header,
                          const uint8_t *stored)
{
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct segment_start start;
    const bool is_parsed = block_decode_payload(header, stored, &payload) == 0 &&
                           segment_parse_start(buffer_bytes(&payload), &start, NULL) == 0;
    feed->era.wall_offset = is_parsed ? start.wall_offset : clock_wall_offset(0);
    feed->segment_began = feed->stored_until = header->summary.time_min;
    feed->segment_size = feed->segment_samples = 0;
    feed->is_dropping = false;
    if (feed->follows_pause)
        note_pause(feed, feed->segment_began);
    write_losses(feed);
}

static int count_lost_samples(void *total, const struct note *note)
{
    if (note->type == NOTE_GAP && (strcmp(note->gap.cause, GAP_RING_FULL) == 0 ||
                                   strcmp(note->gap.cause, GAP_QUEUE_FULL) == 0))
        *(uint64_t *)total += note->gap.lost;
    return 0;
}

/* What their own gaps had counted is lost with them, so it is counted again. */
static void drop_blocks(struct feed *feed, struct bytes blocks, const struct holding_contents *run)
{
    struct gap_note gap = {.from = MAX(feed->segment_began, MIN(feed->stored_until, run->reach)),
                           .until = run->until,
                           .lost = run->samples};
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_header header;
    for (size_t at = 0; at < blocks.size && block_parse_header(blocks.data + at, &header) == 0;
         at = (size_t)block_end(at, &header))
        if (header.summary.type == BLOCK_NOTES &&
            (block_decode_payload(&header, blocks.data + at + BLOCK_HEADER_SIZE, &payload) < 0 ||
             note_block_visit(buffer_bytes(&payload), count_lost_samples, &gap.lost) < 0))
            gap.certainty = GAP_UNKNOWN;
    store_add_loss(feed->store, feed->drop_kind, &feed->era, gap);
}

/* So that retention has something to delete before a quota is spent. */
static uint64_t file_size_limit(const struct store_config *config)
{
    return config->mode == MODE_FLIGHT ? config->flight_size / FLIGHT_PARTS
                                       : MIN(config->rotate_size, config->keep_size / 2);
}

static bool is_full(const struct feed *feed, const struct store_config *config)
{
    const struct holding *holding = feed->holding;
    return holding && (holding->contents.size >= file_size_limit(config) ||
                       (holding->place == PLACE_MEMORY) != (config->mode == MODE_FLIGHT));
}

static uint64_t rotation_time(const struct feed *feed, const struct store_config *config)
{
    const uint64_t age = config->mode == MODE_FLIGHT ? TIME_NEVER : config->rotate_every;
    return time_add(feed->file_began, MIN(age, config->keep_for));
}

static bool take_rotation_request(struct feed *feed, uint64_t time)
{
    LOCK_STORAGE(feed->store->storage);
    const bool is_due = time >= feed->rotate_after;
    if (is_due)
        feed->rotate_after = TIME_NEVER;
    return is_due;
}

static void end_segment(struct feed *feed, uint64_t time)
{
    struct store *store = feed->store;
    const struct store_config config = store_settings(store);
    const bool ends_file = take_rotation_request(feed, time) || is_full(feed, &config) ||
                           time >= rotation_time(feed, &config);
    const bool is_rotation = ends_file && feed->holding && feed->holding->path;
    if (!feed->is_dropping)
        store_set_problem(store, NULL);
    if (ends_file) {
        feed_file_finish(feed);
        feed->file_began = time;
    }
    feed->cut_asked_at = feed->segment_size = feed->segment_samples = 0;
    feed->segment_began = time;
    const bool is_later =
        !era_is_this_boot(&store->pause.era, store->storage) || time > store->pause.gap.from;
    if (is_later)
        store->pause = (struct loss){{.cause = GAP_STOPPED, .from = time}, feed->era};

    LOCK_STORAGE(store->storage);
    store->totals.rotations += is_rotation;
    feed->ended_until = time;
    desk_notice_progress(store->storage->desk);
}

/* Stores the blocks up to the end of a segment, and returns their size. */
static size_t store_run(struct feed *feed, struct bytes blocks)
{
    struct holding_contents run = {.reach = TIME_NEVER};
    struct block_header header = {0};
    size_t size = 0;
    while (size < blocks.size && header.summary.type != BLOCK_SEGMENT_END) {
        if (blocks.size - size < BLOCK_HEADER_SIZE ||
            block_parse_header(blocks.data + size, &header) < 0)
            abort();
        const struct block_summary *summary = &header.summary;
        if (summary->type == BLOCK_SEGMENT && size > 0)
            break;
        if (summary->type == BLOCK_SEGMENT)
            begin_segment(feed, &header, blocks.data + BLOCK_HEADER_SIZE);
        if (summary->time_min <= summary->time_max) {
            run.reach = MIN(run.reach, summary->time_min);
            run.until =
                summary->time_max == TIME_NEVER ? run.until : MAX(run.until, summary->time_max);
        }
        run.samples += summary->samples;
        size = (size_t)block_end(size, &header);
    }
    run.from = feed->segment_began;
    blocks.size = size;
    if (feed->is_dropping || !feed_file_write(feed, &feed->era, blocks, &run)) {
        drop_blocks(feed, blocks, &run);
    } else {
        feed->segment_size += size;
        feed->segment_samples += run.samples;
        feed->stored_until = MAX(feed->stored_until, run.until);
        if (run.samples > 0)
            store_set_problem(feed->store, NULL);
    }
    if (header.summary.type == BLOCK_SEGMENT_END)
        end_segment(feed, header.summary.time_max);
    return size;
}

void feed_store(struct feed *feed, struct bytes blocks)
{
    for (size_t done = 0; done < blocks.size;)
        done += store_run(feed, (struct bytes){blocks.data + done, blocks.size - done});
}

static uint64_t cut_time(const struct feed *feed, const struct store_config *config)
{
    if (feed->cut_asked_at)
        return feed->cut_asked_at + RETRY_INTERVAL;
    const bool is_large = is_full(feed, config) || feed->segment_size >= SEGMENT_SIZE;
    if (is_large && feed->segment_samples > 0)
        return 0;
    /* With a tiny limit a segment's description alone is too much, and must not cause a cut. */
    const uint64_t age = is_large || feed->store->totals.problem[0] || feed->is_dropping
                             ? RETRY_INTERVAL
                             : SEGMENT_AGE;
    return MIN(feed->segment_began + age, rotation_time(feed, config));
}

uint64_t feed_tend(struct feed *feed, uint64_t now)
{
    const struct store_config config = store_settings(feed->store);
    const uint64_t sync_time = time_add(feed->synced_until, config.sync_every);
    if (feed->is_dirty && now >= sync_time)
        feed_file_sync(feed);
    if (now >= cut_time(feed, &config)) {
        feed->cut_asked_at = now;
        LOCK_STORAGE(feed->store->storage);
        if (feed->request_cut)
            feed->request_cut(feed->context);
    }
    return MIN(cut_time(feed, &config), feed->is_dirty ? sync_time : TIME_NEVER);
}

void feed_retire(struct feed *feed)
{
    struct store *store = feed->store;
    write_losses(feed);
    feed_file_finish(feed);
    LOCK_STORAGE(store->storage);
    struct feed **link = &store->feeds;
    while (*link != feed)
        link = &(*link)->next;
    *link = feed->next;
    sem_destroy(&feed->spare_returned);
    free(feed);
    desk_notice_progress(store->storage->desk);
}
