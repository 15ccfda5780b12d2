#include "daemon/trigger/firings.h"

#define MAX_NAMES 128
#define OTHER_NAMES "(other)"

void firings_release(struct firings *firings)
{
    dictionary_free(&firings->names);
    ARRAY_FREE(&firings->counts);
}

static uint32_t find(const struct firings *firings, const char *name)
{
    return dictionary_find(&firings->names, name, strlen(name));
}

struct firing_count *firings_of(struct firings *firings, const char *name, bool is_declared)
{
    if (!is_declared && firings->counts.count >= MAX_NAMES && find(firings, name) == MAP_MISSING)
        name = OTHER_NAMES;
    if (!ARRAY_RESERVE(&firings->counts, 1))
        return NULL;
    const uint32_t number = dictionary_add(&firings->names, name, strlen(name));
    if (number == MAP_MISSING)
        return NULL;
    if (number == firings->counts.count)
        firings->counts.items[firings->counts.count++] = (struct firing_count){0};
    return &firings->counts.items[number];
}

static bool append(json_t *list, const struct firings *firings, const char *name)
{
    const uint32_t number = find(firings, name);
    const struct firing_count *count =
        number == MAP_MISSING ? &(struct firing_count){0} : &firings->counts.items[number];
    json_auto_t *text = varlink_text(name);
    return json_array_append_new(list, json_pack("{sO sI sI}", "name", text, "fired",
                                                 (json_int_t)count->fired, "suppressed",
                                                 (json_int_t)count->suppressed)) == 0;
}

json_t *firings_status(const struct firings *firings, const struct config *config)
{
    json_auto_t *list = json_array();
    ARRAY_FOR_EACH(trigger, &config->triggers)
        if (!append(list, firings, trigger->name))
            return NULL;
    for (uint32_t i = 0; i < firings->counts.count; i++) {
        const char *name = (const char *)dictionary_at(&firings->names, i)->data;
        if (!config_find_trigger(config, name) && !append(list, firings, name))
            return NULL;
    }
    return json_incref(list);
}
