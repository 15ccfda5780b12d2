#include "daemon/counters/cgroup_tally.h"

#include <xxhash.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/map.h"
#include "lib/protocol/varlink.h"

/* These keep a status well within the limit on a reply. */
#define MAX_CGROUPS 2048
#define MAX_PATH 1024
#define FORGET_AFTER (5 * MINUTE)

struct cgroup_tally {
    ARRAY(struct cgroup_counts) cgroups;
    struct map by_path;
};

static uint64_t key_of(const char *path)
{
    return XXH3_64bits(path, strlen(path));
}

struct cgroup_tally *cgroup_tally_new(void)
{
    return calloc(1, sizeof(struct cgroup_tally));
}

void cgroup_tally_free(struct cgroup_tally *tally)
{
    if (!tally)
        return;
    ARRAY_FOR_EACH(cgroup, &tally->cgroups)
        free(cgroup->path);
    ARRAY_FREE(&tally->cgroups);
    map_free(&tally->by_path);
    free(tally);
}

static void forget(struct cgroup_tally *tally, struct cgroup_counts *cgroup)
{
    const struct cgroup_counts *last = &tally->cgroups.items[--tally->cgroups.count];
    map_probe(&tally->by_path, key_of(last->path), 0)->value =
        (uint32_t)(cgroup - tally->cgroups.items);
    map_remove(&tally->by_path, key_of(cgroup->path), 0);
    free(cgroup->path);
    *cgroup = *last;
}

/* Short jobs, each in a cgroup of its own, must not keep out the cgroups that run now. */
static bool make_room(struct cgroup_tally *tally, uint64_t now)
{
    if (tally->cgroups.count < MAX_CGROUPS)
        return ARRAY_RESERVE(&tally->cgroups, 1);
    struct cgroup_counts *oldest = tally->cgroups.items;
    ARRAY_FOR_EACH(cgroup, &tally->cgroups)
        oldest = cgroup->read_at < oldest->read_at ? cgroup : oldest;
    if (oldest->read_at == now)
        return false;
    forget(tally, oldest);
    return true;
}

static struct cgroup_counts *find_cgroup(struct cgroup_tally *tally, const char *path, uint64_t now)
{
    const uint64_t key = key_of(path);
    const uint32_t index = map_get(&tally->by_path, key, 0);
    if (index != MAP_MISSING)
        return &tally->cgroups.items[index];
    CLEANUP(free_pointer) char *copy = strlen(path) <= MAX_PATH ? strdup(path) : NULL;
    if (!copy || !make_room(tally, now) ||
        !map_put(&tally->by_path, key, 0, (uint32_t)tally->cgroups.count))
        return NULL;
    struct cgroup_counts *cgroup = &tally->cgroups.items[tally->cgroups.count++];
    *cgroup = (struct cgroup_counts){.path = TAKE_POINTER(copy)};
    return cgroup;
}

void cgroup_tally_add(struct cgroup_tally *tally, enum context_counter counter,
                      const struct reading_note *reading)
{
    struct cgroup_counts *cgroup = find_cgroup(tally, reading->subject, reading->until);
    if (!cgroup)
        return;
    struct cgroup_counter *own = &cgroup->counters[counter];
    if (!(cgroup->fresh & COUNTER_BIT(counter)))
        *own = (struct cgroup_counter){.total = own->total, .from = reading->from};
    own->total = reading->value + (context_definitions[counter].is_gauge ? 0 : own->total);
    own->rise += reading->value;
    own->until = cgroup->read_at = reading->until;
    cgroup->known |= COUNTER_BIT(counter);
    cgroup->fresh |= COUNTER_BIT(counter);
}

void cgroup_tally_begin_round(struct cgroup_tally *tally, uint64_t now)
{
    for (size_t i = tally->cgroups.count; i-- > 0;) {
        struct cgroup_counts *cgroup = &tally->cgroups.items[i];
        cgroup->fresh = 0;
        if (cgroup->read_at + FORGET_AFTER < now)
            forget(tally, cgroup);
    }
}

const struct cgroup_counts *cgroup_tally_all(const struct cgroup_tally *tally, size_t *count)
{
    *count = tally->cgroups.count;
    return tally->cgroups.items;
}

static json_t *describe(const struct cgroup_counts *cgroup)
{
    json_auto_t *counters = json_array(), *gauges = json_array();
    for (size_t i = 0; i < CONTEXT_COUNTER_COUNT; i++) {
        const struct context_definition *definition = &context_definitions[i];
        if (cgroup->known & COUNTER_BIT(i) &&
            json_array_append_new(definition->is_gauge ? gauges : counters,
                                  json_pack("{ss sf}", "name", definition->name,
                                            definition->is_gauge ? "value" : "total",
                                            (double)cgroup->counters[i].total)) < 0)
            return NULL;
    }
    json_auto_t *path = varlink_text(cgroup->path);
    return json_pack("{sO sO sO}", "cgroup", path, "counters", counters, "gauges", gauges);
}

json_t *cgroup_tally_status(const struct cgroup_tally *tally)
{
    json_auto_t *list = json_array();
    ARRAY_FOR_EACH(cgroup, &tally->cgroups)
        if (json_array_append_new(list, describe(cgroup)) < 0)
            return NULL;
    return json_incref(list);
}
