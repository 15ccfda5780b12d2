#include "client/read/origins.h"

#include <xxhash.h>

#include "client/read/budget.h"
#include "lib/base/cleanup.h"

#define WEIGHT_OF_TEXT 32 /* the least that malloc takes */

static void free_origin(struct origin *origin)
{
    stream_free((struct stream *)origin->stream);
    free((void *)origin->events);
    free(origin);
}

void origins_release(struct origins *origins)
{
    ARRAY_FOR_EACH(origin, &origins->all)
        free_origin(*origin);
    ARRAY_FOR_EACH(event, &origins->events)
        free(*event);
    ARRAY_FREE(&origins->all);
    ARRAY_FREE(&origins->events);
    map_free(&origins->by_description);
    dictionary_free(&origins->hosts);
    dictionary_free(&origins->boots);
    dictionary_free(&origins->event_keys);
}

const struct origin *origins_find(const struct origins *origins, struct bytes encoded)
{
    const uint32_t index = map_get(&origins->by_description,
                                   XXH3_64bits(encoded.data, encoded.size), (uint32_t)encoded.size);
    return index == MAP_MISSING ? NULL : origins->all.items[index];
}

static struct event *join_event(struct origins *origins, struct names *names, const char *recorder,
                                const struct event_description *description)
{
    const char *key[] = {names_text(names, recorder), names_text(names, description->name)};
    if (!key[0] || !key[1] || !ARRAY_RESERVE(&origins->events, 1))
        return NULL;
    const uint32_t known = dictionary_find(&origins->event_keys, key, sizeof key);
    if (known != MAP_MISSING)
        return origins->events.items[known];
    struct event *event = malloc(sizeof *event);
    if (!event || dictionary_add(&origins->event_keys, key, sizeof key) == MAP_MISSING) {
        free(event);
        return NULL;
    }
    *event = (struct event){.index = (uint32_t)origins->events.count,
                            .name = key[1],
                            .recorder = key[0],
                            .label = key[1],
                            .description = description};
    return origins->events.items[origins->events.count++] = event;
}

static bool number_host_and_boot(struct origins *origins, struct names *names,
                                 struct origin *origin)
{
    const struct stream *stream = origin->stream;
    origin->host_name = names_text(names, stream->host_name);
    origin->host = dictionary_add(&origins->hosts, stream->host_name, strlen(stream->host_name));
    /* Nothing says that two streams without a boot id share a clock. */
    const uint64_t key[] = {origin->host,
                            *stream->boot_id ? XXH3_64bits(stream->boot_id, strlen(stream->boot_id))
                                             : stream->id};
    origin->boot = dictionary_add(&origins->boots, key, sizeof key);
    return origin->host_name && origin->host != MAP_MISSING && origin->boot != MAP_MISSING;
}

static bool describe(struct origins *origins, struct names *names, struct origin *origin)
{
    const struct stream *stream = origin->stream;
    origin->events = (struct event **)calloc(stream->events.count + 1, sizeof(struct event *));
    if (!origin->events || !number_host_and_boot(origins, names, origin))
        return false;
    origins->weight += sizeof *origin + sizeof *stream + ARRAY_WEIGHT(&stream->events) +
                       stream->attributes.count * 3 * WEIGHT_OF_TEXT;
    for (size_t i = 0; i < stream->events.count; i++) {
        const struct event_description *event = &stream->events.items[i];
        if (!(origin->events[i] = join_event(origins, names, stream->recorder, event)))
            return false;
        origin->has_batches |= (event->flags & EVENT_IS_BATCHED) != 0;
        origins->weight +=
            ARRAY_WEIGHT(&event->fields) + (event->fields.count + 8) * WEIGHT_OF_TEXT;
    }
    return true;
}

const struct origin *origins_add(struct origins *origins, struct names *names, struct bytes encoded,
                                 struct stream *stream)
{
    struct origin *origin = calloc(1, sizeof *origin);
    if (!origin || !ARRAY_PUSH(&origins->all, origin)) {
        free(origin);
        stream_free(stream);
        return NULL;
    }
    origin->index = (uint32_t)origins->all.count - 1;
    origin->stream = stream;
    origins->weight += encoded.size;
    const bool is_kept = describe(origins, names, origin) &&
                         map_put(&origins->by_description, XXH3_64bits(encoded.data, encoded.size),
                                 (uint32_t)encoded.size, origin->index);
    return is_kept ? origin : NULL;
}

static int qualify(struct names *names, struct event *event)
{
    CLEANUP(buffer_free) struct buffer label = {0};
    buffer_printf(&label, "%s/%s", event->recorder, event->name);
    const char *kept = label.failed ? NULL : names_text(names, (const char *)label.data);
    if (kept)
        event->label = kept;
    return kept ? 0 : -ENOMEM;
}

int origins_label_events(struct origins *origins, struct names *names)
{
    CLEANUP(map_free) struct map first_by_name = {0};
    ARRAY_FOR_EACH(item, &origins->events) {
        struct event *event = *item;
        const uint32_t first = map_get(&first_by_name, (uintptr_t)event->name, 0);
        if (first == MAP_MISSING
                ? !map_put(&first_by_name, (uintptr_t)event->name, 0, event->index)
                : qualify(names, event) < 0 || qualify(names, origins->events.items[first]) < 0)
            return -ENOMEM;
    }
    return 0;
}
