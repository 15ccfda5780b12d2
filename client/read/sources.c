#include "client/read/sources.h"

#include <xxhash.h>

#include "client/read/budget.h"
#include "lib/base/cleanup.h"

#define WEIGHT_OF_TEXT 32 /* the least that malloc takes */

static void free_source(struct source *source)
{
    stream_free((struct stream *)source->stream);
    free((void *)source->events);
    free(source);
}

void sources_release(struct sources *sources)
{
    ARRAY_FOR_EACH(source, &sources->all)
        free_source(*source);
    ARRAY_FOR_EACH(event, &sources->events)
        free(*event);
    ARRAY_FREE(&sources->all);
    ARRAY_FREE(&sources->events);
    map_free(&sources->by_description);
    dictionary_free(&sources->hosts);
    dictionary_free(&sources->boots);
    dictionary_free(&sources->event_keys);
}

const struct source *sources_find(const struct sources *sources, struct bytes encoded)
{
    const uint32_t index = map_get(&sources->by_description,
                                   XXH3_64bits(encoded.data, encoded.size), (uint32_t)encoded.size);
    return index == MAP_MISSING ? NULL : sources->all.items[index];
}

static struct event *join_event(struct sources *sources, struct names *names, const char *recorder,
                                const struct event_description *description)
{
    const char *key[] = {names_text(names, recorder), names_text(names, description->name)};
    if (!key[0] || !key[1] || !ARRAY_RESERVE(&sources->events, 1))
        return NULL;
    const uint32_t known = dictionary_find(&sources->event_keys, key, sizeof key);
    if (known != MAP_MISSING)
        return sources->events.items[known];
    struct event *event = malloc(sizeof *event);
    if (!event || dictionary_add(&sources->event_keys, key, sizeof key) == MAP_MISSING) {
        free(event);
        return NULL;
    }
    *event = (struct event){.index = (uint32_t)sources->events.count,
                            .name = key[1],
                            .recorder = key[0],
                            .label = key[1],
                            .description = description};
    return sources->events.items[sources->events.count++] = event;
}

static bool number_host_and_boot(struct sources *sources, struct names *names,
                                 struct source *source)
{
    const struct stream *stream = source->stream;
    source->host_name = names_text(names, stream->host_name);
    source->host = dictionary_add(&sources->hosts, stream->host_name, strlen(stream->host_name));
    /* Nothing says that two streams without a boot id share a clock. */
    const uint64_t key[] = {source->host,
                            *stream->boot_id ? XXH3_64bits(stream->boot_id, strlen(stream->boot_id))
                                             : stream->id};
    source->boot = dictionary_add(&sources->boots, key, sizeof key);
    return source->host_name && source->host != MAP_MISSING && source->boot != MAP_MISSING;
}

static bool describe(struct sources *sources, struct names *names, struct source *source)
{
    const struct stream *stream = source->stream;
    source->events = (struct event **)calloc(stream->events.count + 1, sizeof(struct event *));
    if (!source->events || !number_host_and_boot(sources, names, source))
        return false;
    sources->weight += sizeof *source + sizeof *stream + ARRAY_WEIGHT(&stream->events) +
                       stream->attributes.count * 3 * WEIGHT_OF_TEXT;
    for (size_t i = 0; i < stream->events.count; i++) {
        const struct event_description *event = &stream->events.items[i];
        if (!(source->events[i] = join_event(sources, names, stream->recorder, event)))
            return false;
        source->has_batches |= (event->flags & EVENT_IS_BATCHED) != 0;
        sources->weight +=
            ARRAY_WEIGHT(&event->fields) + (event->fields.count + 8) * WEIGHT_OF_TEXT;
    }
    return true;
}

const struct source *sources_add(struct sources *sources, struct names *names, struct bytes encoded,
                                 struct stream *stream)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source || !ARRAY_PUSH(&sources->all, source)) {
        free(source);
        stream_free(stream);
        return NULL;
    }
    source->index = (uint32_t)sources->all.count - 1;
    source->stream = stream;
    sources->weight += encoded.size;
    const bool is_kept = describe(sources, names, source) &&
                         map_put(&sources->by_description, XXH3_64bits(encoded.data, encoded.size),
                                 (uint32_t)encoded.size, source->index);
    return is_kept ? source : NULL;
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

int sources_label_events(struct sources *sources, struct names *names)
{
    CLEANUP(map_free) struct map first_by_name = {0};
    ARRAY_FOR_EACH(item, &sources->events) {
        struct event *event = *item;
        const uint32_t first = map_get(&first_by_name, (uintptr_t)event->name, 0);
        if (first == MAP_MISSING
                ? !map_put(&first_by_name, (uintptr_t)event->name, 0, event->index)
                : qualify(names, event) < 0 || qualify(names, sources->events.items[first]) < 0)
            return -ENOMEM;
    }
    return 0;
}
