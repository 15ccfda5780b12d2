#include "lib/process/history.h"

bool history_add(struct history *history, struct version *version)
{
    const uint32_t index = map_get(&history->by_id, (uint32_t)version->id, 0);
    if (index != MAP_MISSING) {
        version->older = history->newest.items[index];
        history->newest.items[index] = version;
        return true;
    }
    version->older = NULL;
    return ARRAY_RESERVE(&history->newest, 1) &&
           map_put(&history->by_id, (uint32_t)version->id, 0, (uint32_t)history->newest.count) &&
           ARRAY_PUSH(&history->newest, version);
}

static void destroy_from(struct version **link, version_destructor *destroy)
{
    while (*link) {
        struct version *version = *link;
        *link = version->older;
        destroy(version);
    }
}

void history_prune(struct history *history, uint64_t horizon, version_destructor *destroy)
{
    size_t kept = 0;
    for (size_t i = 0; i < history->newest.count; i++) {
        struct version *newest = history->newest.items[i], **link = &newest;
        const uint32_t id = (uint32_t)newest->id;
        while (*link && (*link)->until >= horizon)
            link = &(*link)->older;
        destroy_from(link, destroy);
        if (!newest) {
            map_remove(&history->by_id, id, 0);
            continue;
        }
        if (kept != i)
            map_probe(&history->by_id, id, 0)->value = (uint32_t)kept;
        history->newest.items[kept++] = newest;
    }
    history->newest.count = kept;
}

void history_free(struct history *history, version_destructor *destroy)
{
    ARRAY_FOR_EACH(newest, &history->newest)
        destroy_from(newest, destroy);
    ARRAY_FREE(&history->newest);
    map_free(&history->by_id);
}
