#include "daemon/store/retention.h"

#include "lib/base/clock.h"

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
    struct stored_file *file;
    while ((file = choose_for_quota(store, false, config.keep_size)) ||
           (file = choose_for_quota(store, true, config.flight_size)))
        store_expire_file(store, file);
    return expire_by_age(store, config.keep_for, now);
}

static struct stored_file *oldest_on_disk(const struct store *store)
{
    ARRAY_FOR_EACH(held, &store_contents(store)->files)
        if ((*held)->place == PLACE_FILE && (*held)->contents.state != FILE_OPEN)
            return *held;
    return NULL;
}

bool retention_free_space(struct store *const *stores, size_t count, uint64_t shortage)
{
    uint64_t freed = 0;
    while (freed < shortage) {
        struct stored_file *oldest = NULL;
        struct store *owner = NULL;
        for (size_t i = 0; i < count; i++) {
            struct stored_file *file = oldest_on_disk(stores[i]);
            if (file && (!oldest || end_on_this_clock(file) < end_on_this_clock(oldest))) {
                oldest = file;
                owner = stores[i];
            }
        }
        if (!oldest)
            break;
        freed += oldest->contents.size;
        store_expire_file(owner, oldest);
    }
    return freed > 0;
}
