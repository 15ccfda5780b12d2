/* The storage's life, and its writer's thread. */
#include <errno.h>
#include <stdio.h>

#include "daemon/own_work.h"
#include "daemon/store/desk.h"
#include "daemon/store/state.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define QUEUE_SIZE (8 * MIB)

DEFINE_CLEANUP(struct storage *, storage_free)

struct era storage_era_now(const struct storage *storage)
{
    struct era era = {.wall_offset = clock_wall_offset(0)};
    memcpy(era.boot_id, storage->boot_id, sizeof era.boot_id);
    return era;
}

struct store *storage_find_store(const struct storage *storage, const char *name)
{
    struct store *store = storage->stores;
    while (store && strcmp(store->name, name) != 0)
        store = store->next;
    return store;
}

static int begin_note_segment(struct storage *storage, struct segment_writer *segment,
                              struct buffer *out, const char *recorder, struct era era,
                              uint64_t time)
{
    LOCK_STORAGE(storage);
    storage->host->id++;
    struct stream stream = *storage->host;
    char name[CONFIG_MAX_NAME + 1];
    snprintf(name, sizeof name, "%s", recorder);
    stream.recorder = name;
    stream.boot_id = era.boot_id;
    return segment_begin(segment, out, &stream,
                         &(struct segment_start){.time = time, .wall_offset = era.wall_offset});
}

int storage_append_note(struct storage *storage, struct buffer *out, const char *recorder,
                        const struct era *era, uint64_t time, const struct note *note)
{
    CLEANUP(note_writer_release) struct note_writer notes = {0};
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_summary summary;
    struct segment_writer segment;
    note_writer_add(&notes, note);
    int result = note_writer_finish(&notes, &summary, &payload);
    if (result == 0)
        result = begin_note_segment(storage, &segment, out, recorder, *era, time);
    if (result == 0)
        result = segment_append(&segment, out, &summary, buffer_bytes(&payload));
    return result < 0 ? result : segment_end(&segment, out, time);
}

/* The store after `previous`, or the first. Closed ones that are finished go on the way. */
static struct store *next_store(struct storage *storage, struct store *previous,
                                struct feed **feeds)
{
    for (;;) {
        struct store *store;
        {
            LOCK_STORAGE(storage);
            struct store **link = previous ? &previous->next : &storage->stores;
            store = *link;
            *feeds = store ? store->feeds : NULL;
            if (!store || !store->is_closed || store->feeds)
                return store;
            *link = store->next;
        }
        store_free(store);
    }
}

static uint64_t tend(struct storage *storage)
{
    const uint64_t now = clock_now();
    uint64_t deadline = retention_tend_space(storage, now);
    struct feed *feed;
    for (struct store *store = NULL; (store = next_store(storage, store, &feed));) {
        for (; feed; feed = feed->next) {
            const uint64_t due = feed_tend(feed, now);
            deadline = MIN(deadline, due);
        }
        const uint64_t due = retention_tend_store(store, now);
        deadline = MIN(deadline, due);
    }
    return deadline;
}

static void take_delivery(struct delivery *delivery)
{
    struct feed *feed = delivery->feed;
    if (delivery == &feed->farewell) {
        feed_retire(feed);
        return;
    }
    feed_store(feed, buffer_bytes(&delivery->blocks));
    buffer_free(&delivery->blocks);
    if (delivery == &feed->spare)
        sem_post(&feed->spare_returned);
    else
        free(delivery);
}

static void *run_writer(void *context)
{
    struct storage *storage = context;
    own_work_begin_thread("perftaped-write");
    for (uint64_t deadline = 0;; deadline = tend(storage)) {
        struct queue_item *item = queue_pop(storage->deliveries, deadline);
        if (item)
            take_delivery((struct delivery *)item);
        else if (queue_is_finished(storage->deliveries))
            return NULL;
    }
}

static int describe_host(const struct config *config, struct stream **host, struct error *error)
{
    int result = stream_new_local("", host, error);
    if (result < 0)
        return result;
    CLEANUP(buffer_free) struct buffer key = {0};
    ARRAY_FOR_EACH(label, &config->labels) {
        buffer_clear(&key);
        buffer_printf(&key, STREAM_LABEL_PREFIX "%s", label->key);
        if (key.failed || stream_set_attribute(*host, (const char *)key.data, label->value) < 0) {
            stream_free(*host);
            return error_no_memory(error);
        }
    }
    return 0;
}

int storage_configure(struct storage *storage, const struct config *config, struct error *error)
{
    struct stream *host;
    const int result = describe_host(config, &host, error);
    if (result < 0)
        return result;
    storage->root.group = config->group.id;
    LOCK_STORAGE(storage);
    stream_free(storage->host);
    storage->host = host;
    storage->keep_free = config->keep_free;
    storage->status.pin_quota = config->pin_size;
    queue_wake(storage->deliveries);
    return 0;
}

int storage_open(const struct config *config, struct event_base *base, struct storage **opened,
                 struct error *error)
{
    CLEANUP(storage_free_pointer) struct storage *storage = calloc(1, sizeof *storage);
    if (!storage)
        return error_no_memory(error);
    pthread_mutex_init(&storage->lock, NULL);
    int result = root_open(&storage->root, config->directory, config->group.id, error);
    if (result == 0 && !(storage->deliveries = queue_new(QUEUE_SIZE)))
        result = error_no_memory(error);
    if (result == 0)
        result = storage_configure(storage, config, error);
    if (result != 0)
        return result;
    snprintf(storage->boot_id, sizeof storage->boot_id, "%s", storage->host->boot_id);
    retention_tend_space(storage, clock_now());
    if ((result = desk_open(storage, base, &storage->desk, error)) < 0)
        return result;
    if ((result = -pthread_create(&storage->writer, NULL, run_writer, storage)) < 0)
        return error_set_errno(error, result, "cannot start the writer's thread");
    storage->has_writer = true;
    *opened = TAKE_POINTER(storage);
    return 0;
}

int storage_finish(struct storage *storage)
{
    if (storage->has_writer) {
        queue_close(storage->deliveries);
        pthread_join(storage->writer, NULL);
        storage->has_writer = false;
    }
    desk_finish(storage->desk);
    for (const struct store *store = storage->stores; store; store = store->next)
        for (enum loss_kind kind = 0; kind < LOSS_KINDS; kind++)
            storage->has_untold_loss |= store->losses[kind].gap.lost > 0;
    return storage->has_untold_loss ? -EIO : 0;
}

void storage_free(struct storage *storage)
{
    if (!storage)
        return;
    storage_finish(storage);
    desk_free(storage->desk);
    while (storage->stores) {
        struct store *store = storage->stores;
        storage->stores = store->next;
        store_free(store);
    }
    stream_free(storage->host);
    queue_free(storage->deliveries);
    root_close(&storage->root);
    pthread_mutex_destroy(&storage->lock);
    free(storage);
}

void storage_get_status(struct storage *storage, struct storage_status *status)
{
    LOCK_STORAGE(storage);
    *status = storage->status;
}
