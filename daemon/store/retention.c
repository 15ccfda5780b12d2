#include "daemon/store/retention.h"

#include "lib/base/clock.h"

#define FLOOR_AGE HOUR
#define FLOOR_SHARE 4    /* of keep-free */
#define MAX_IN_MEMORY 32 /* each takes a descriptor */

static int64_t end_on_this_clock(const struct stored_file *file)
{
    return (int64_t)file->contents.until + file->timebase.age_offset;
}

/* The newest samples stay even if they alone exceed the quota, or a fetch could find none. */
static struct stored_file *choose_for_quota(const struct store *store, bool in_memory,
                                            uint64_t quota)
{
    struct stored_file *oldest = NULL;
    uint64_t size = 0, count = 0, finished = 0, newer_samples = 0;
    ARRAY_FOR_EACH(held, &store_contents(store)->files) {
        const struct file_contents *contents = &(*held)->contents;
        if (((*held)->place == PLACE_MEMORY) != in_memory)
            continue;
        size += contents->size;
        count++;
        finished += contents->state != FILE_OPEN;
        if (!oldest && contents->state != FILE_OPEN)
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
    for (size_t i = store_contents(store)->files.count; keep_for != CONFIG_UNLIMITED && i-- > 0;) {
        struct stored_file *file = store_contents(store)->files.items[i];
        const uint64_t age = (uint64_t)MAX((int64_t)now - end_on_this_clock(file), 0);
        if (file->contents.state == FILE_OPEN)
            continue;
        if (age >= keep_for)
            store_expire_file(store, file);
        else
            deadline = MIN(deadline, now + (keep_for - age));
    }
    return deadline;
}

uint64_t retention_apply_quotas(struct store *store, uint64_t now)
{
    const struct store_config config = store_settings(store);
    /* Flight memory goes with its recorder. */
    for (size_t i = store_contents(store)->files.count; store_is_closed(store) && i-- > 0;) {
        struct stored_file *held = store_contents(store)->files.items[i];
        if (held->place == PLACE_MEMORY && held->contents.state != FILE_OPEN)
            store_expire_file(store, held);
    }
    struct stored_file *file;
    while ((file = choose_for_quota(store, false, config.keep_size)) ||
           (file = choose_for_quota(store, true, config.flight_size)))
        store_expire_file(store, file);
    return expire_by_age(store, config.keep_for, now);
}

/* What the stores have on disk. */
struct usage {
    uint64_t size;
    uint64_t finished_size;
    uint64_t old_size;          /* of the files that ended before the floor's time */
    struct stored_file *oldest; /* of the finished ones, or NULL */
    struct store *owner;
    bool is_disk_full; /* samples are being lost to it */
};

static bool is_old(const struct stored_file *file, uint64_t now)
{
    return (int64_t)now - end_on_this_clock(file) >= (int64_t)FLOOR_AGE;
}

static struct usage measure_usage(const store_list *stores, uint64_t now)
{
    struct usage usage = {0};
    ARRAY_FOR_EACH(store, stores) {
        usage.is_disk_full |= store_contents(*store)->losses[LOSS_DISK_FULL].gap.cause != NULL;
        bool is_first = true;
        ARRAY_FOR_EACH(held, &store_contents(*store)->files) {
            struct stored_file *file = *held;
            if (file->place != PLACE_FILE || file->is_unrecognised)
                continue;
            usage.size += file->contents.size;
            if (file->contents.state == FILE_OPEN)
                continue;
            usage.finished_size += file->contents.size;
            usage.old_size += is_old(file, now) ? file->contents.size : 0;
            if (is_first &&
                (!usage.oldest || end_on_this_clock(file) < end_on_this_clock(usage.oldest))) {
                usage.oldest = file;
                usage.owner = *store;
            }
            is_first = false;
        }
    }
    return usage;
}

bool retention_free_space(const store_list *stores, struct shortage *shortage, uint64_t now)
{
    struct usage usage = measure_usage(stores, now);
    const uint64_t floor_size = shortage->keep_free / FLOOR_SHARE;
    const uint64_t above_floor = MIN(usage.finished_size, usage.size - MIN(usage.size, floor_size));
    const bool can_end = MAX(usage.old_size, above_floor) >= shortage->bytes;
    if (!shortage->size_limit)
        shortage->size_limit = usage.size;
    /* On a full disk, one file makes room to record what is going on. */
    uint64_t wanted = can_end ? shortage->bytes : usage.is_disk_full ? 1 : 0;
    for (; usage.oldest; usage = measure_usage(stores, now)) {
        const uint64_t size = usage.oldest->contents.size, left = usage.size - size;
        const bool is_in_floor = !is_old(usage.oldest, now) && left < floor_size;
        if (is_in_floor || (wanted == 0 && left < shortage->size_limit))
            break;
        wanted -= MIN(wanted, size);
        store_expire_file(usage.owner, usage.oldest);
    }
    shortage->size_limit = can_end ? 0 : shortage->size_limit;
    return can_end;
}
