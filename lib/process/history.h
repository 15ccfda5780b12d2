/*
 * The recent versions of threads or of processes, by id. Samples are annotated a while after they
 * were taken, so what has ended is kept until no sample can need it. A zeroed history is empty.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/map.h"

/* The first member of a thread or process. It held during [from, until). */
struct version {
    struct version *older;
    int32_t id;
    uint64_t from;
    uint64_t until;
    uint64_t seen;     /* when it was read from /proc, or 0 */
    uint64_t noted_in; /* the last segment that described it */
};

struct history {
    ARRAY(struct version *) newest;
    struct map by_id;
};

typedef void version_destructor(struct version *version);

/* Makes it the newest of its id. False without memory, and it stays the caller's. */
bool history_add(struct history *history, struct version *version);
/* Frees the versions that ended before the horizon. */
void history_prune(struct history *history, uint64_t horizon, version_destructor *destroy);
void history_free(struct history *history, version_destructor *destroy);

static inline struct version *history_newest(const struct history *history, int32_t id)
{
    const uint32_t index = map_get(&history->by_id, (uint32_t)id, 0);
    return index == MAP_MISSING ? NULL : history->newest.items[index];
}

/*
 * From `version` back, the first that had begun by `until`. It may have ended before: a task still
 * runs for a while after its exit is recorded.
 */
static inline struct version *version_at(struct version *version, uint64_t until)
{
    while (version && (version->from > until || version->from == version->until))
        version = version->older;
    return version;
}

/* The next older version that a sample at `from` or later may belong to. */
static inline struct version *version_before(const struct version *version, uint64_t from)
{
    return version->from > from ? version_at(version->older, version->from) : NULL;
}

#define HISTORY_FOR_EACH_DURING(version, history, id, from, until)                                 \
    for (struct version *version = version_at(history_newest(history, id), until); version;        \
         version = version_before(version, from))
