/* Deletes the oldest holdings for size, age and free space. Pins are not its concern. */
#include <sys/statvfs.h>

#include "daemon/log.h"
#include "daemon/store/state.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

#define SPACE_CHECK_INTERVAL (5 * SECOND)
#define CENSUS_INTERVAL MINUTE
#define MAX_IN_MEMORY 32 /* each takes a descriptor */

static int64_t end_on_this_clock(const struct holding *holding)
{
    return (int64_t)holding->contents.until + holding->era.age_offset;
}

static void expire(struct store *store, struct holding *holding)
{
    store_take_holding(store, holding);
    {
        LOCK_STORAGE(store->storage);
        if (!store->has_expired && era_is_this_boot(&holding->era, store->storage))
            store->expired_from = holding->contents.from;
        store->has_expired = true;
    }
    struct error error;
    if (holding_delete(holding, &error) < 0)
        log_warning("%s: %s; it no longer counts against the quota", store->name, error.message);
    holding_drop(holding);
}

/* The newest samples stay even if they alone exceed the quota, or a fetch could find none. */
static struct holding *choose_for_quota(const struct store *store, bool in_memory, uint64_t quota)
{
    struct holding *oldest = NULL;
    uint64_t size = 0, count = 0, finished = 0, newer_samples = 0;
    ARRAY_FOR_EACH(held, &store->holdings) {
        const struct holding_contents *contents = &(*held)->contents;
        if (((*held)->place == PLACE_MEMORY) != in_memory)
            continue;
        size += contents->size;
        count++;
        finished += contents->state != HOLDING_OPEN;
        if (!oldest && contents->state != HOLDING_OPEN)
            oldest = *held;
        else
            newer_samples += contents->samples;
    }
    const bool is_over = size > quota || (in_memory && count > MAX_IN_MEMORY);
    return is_over && (finished > 1 || newer_samples > 0) ? oldest : NULL;
}

static uint64_t expire_by_age(struct store *store, uint64_t keep_for, uint64_t now)
{
    uint64_t deadline = TIME_NEVER;
    for (size_t i = store->holdings.count; keep_for != CONFIG_UNLIMITED && i-- > 0;) {
        struct holding *holding = store->holdings.items[i];
        const uint64_t age = (uint64_t)MAX((int64_t)now - end_on_this_clock(holding), 0);
        if (holding->contents.state == HOLDING_OPEN)
            continue;
        if (age >= keep_for)
            expire(store, holding);
        else
            deadline = MIN(deadline, now + (keep_for - age));
    }
    return deadline;
}

static struct holding *find_unsealed(const struct store *store)
{
    ARRAY_FOR_EACH(held, &store->holdings)
        if ((*held)->contents.state == HOLDING_UNSEALED)
            return *held;
    return NULL;
}

static uint64_t repair(struct store *store, uint64_t now)
{
    struct holding *tried = NULL, *holding;
    while ((holding = find_unsealed(store)) && holding != tried && now >= store->next_repair)
        store_seal(store, tried = holding);
    if (tried)
        store->next_repair = now + SECOND;
    return holding ? store->next_repair : TIME_NEVER;
}

uint64_t retention_tend_store(struct store *store, uint64_t now)
{
    const struct store_config config = store_settings(store);
    struct holding *holding;
    while ((holding = choose_for_quota(store, false, config.keep_size)) ||
           (holding = choose_for_quota(store, true, config.flight_size)))
        expire(store, holding);
    if (now >= store->next_census) {
        store_forget_missing(store, false);
        store->next_census = now + CENSUS_INTERVAL;
    }
    const uint64_t next_expiry = expire_by_age(store, config.keep_for, now);
    const uint64_t next_repair = repair(store, now);
    return MIN(next_expiry, next_repair);
}

/* Of all recorders' finished files. */
static struct holding *find_oldest_file(struct storage *storage, struct store **owner)
{
    LOCK_STORAGE(storage);
    struct holding *oldest = NULL;
    for (struct store *store = storage->stores; store; store = store->next) {
        ARRAY_FOR_EACH(held, &store->holdings) {
            if ((*held)->place != PLACE_FILE || (*held)->contents.state == HOLDING_OPEN)
                continue;
            if (!oldest || end_on_this_clock(*held) < end_on_this_clock(oldest)) {
                oldest = *held;
                *owner = store;
            }
            break;
        }
    }
    return oldest;
}

/* How many bytes too few are free. */
static uint64_t measure_shortage(struct storage *storage)
{
    struct statvfs space;
    if (statvfs(storage->root.path, &space) < 0 || space.f_blocks == 0)
        return 0;
    LOCK_STORAGE(storage);
    struct storage_status *status = &storage->status;
    status->free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    status->keep_free = storage->keep_free != KEEP_FREE_AUTOMATIC
                            ? storage->keep_free
                            : MIN(GIB, (uint64_t)space.f_blocks * space.f_frsize / 20);
    const uint64_t soon_free = status->free_bytes + storage->root.lingering_bytes;
    return status->keep_free > soon_free ? status->keep_free - soon_free : 0;
}

uint64_t retention_tend_space(struct storage *storage, uint64_t now)
{
    /* It rides on the wakeups that writing causes, so an idle daemon is not woken for it. */
    if (now < storage->next_space_check)
        return storage->next_space_check + SPACE_CHECK_INTERVAL;
    storage->next_space_check = now + SECOND;
    uint64_t shortage = measure_shortage(storage);
    if (shortage == 0)
        storage->is_short_of_space = false;
    struct store *store = NULL;
    for (struct holding *oldest; shortage > 0 && (oldest = find_oldest_file(storage, &store));) {
        if (!storage->is_short_of_space)
            log_warning("%s has less free space than keep-free: deleting the oldest recordings",
                        storage->root.path);
        storage->is_short_of_space = true;
        shortage -= MIN(shortage, oldest->contents.size);
        expire(store, oldest);
    }
    return storage->next_space_check + SPACE_CHECK_INTERVAL;
}
