#include "lib/symbols/source_cache.h"

#include "lib/base/bisect.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/base/quantity.h"

#define MAX_WEIGHT (32 * MIB)
#define MAX_WEIGHT_KEPT (4 * MIB) /* from one segment to the next */
#define KEEP_FOR (30 * MINUTE)    /* so that a debug file that is installed later is found */
#define WEIGHT_OF_ENTRY 64

struct cached_source {
    uint64_t offset;
    uint64_t size;
    uint64_t noted_in;
    uint32_t chain;
};

void source_cache_free(struct source_cache *cache)
{
    ARRAY_FREE(&cache->sources);
    ARRAY_FREE(&cache->texts_noted_in);
    dictionary_free(&cache->chains);
    dictionary_free(&cache->texts);
}

static uint64_t weight(const struct source_cache *cache)
{
    return cache->chains.bytes_held + cache->texts.bytes_held +
           WEIGHT_OF_ENTRY * ((uint64_t)cache->sources.count + cache->chains.entries.count +
                              cache->texts.entries.count);
}

/* The numbers of texts must hold for a whole segment, so it is emptied only between two. */
static void enter_segment(struct source_cache *cache, uint64_t segment)
{
    if (cache->segment == segment)
        return;
    cache->segment = segment;
    const uint64_t now = clock_now();
    if (now >= cache->expires || weight(cache) > MAX_WEIGHT_KEPT) {
        source_cache_free(cache);
        cache->expires = now + KEEP_FOR;
    }
}

static size_t first_ending_after(const struct source_cache *cache, uint64_t offset)
{
    return BISECT(i, cache->sources.count,
                  cache->sources.items[i].offset + cache->sources.items[i].size <= offset);
}

static void note_text(struct source_cache *cache, uint32_t id, const struct source_sink *sink)
{
    if (cache->texts_noted_in.items[id] == sink->segment)
        return;
    cache->texts_noted_in.items[id] = sink->segment;
    const char *text = (const char *)dictionary_at(&cache->texts, id)->data;
    sink->write(sink->context, &(struct note){NOTE_TEXT, .text = {sink->module, id, text}});
}

bool source_cache_note(struct source_cache *cache, uint64_t offset, const struct source_sink *sink)
{
    enter_segment(cache, sink->segment);
    const size_t index = first_ending_after(cache, offset);
    if (index == cache->sources.count || cache->sources.items[index].offset > offset)
        return weight(cache) > MAX_WEIGHT; /* then it is no use to ask */
    struct cached_source *source = &cache->sources.items[index];
    const struct bytes chain = *dictionary_at(&cache->chains, source->chain);
    if (source->noted_in == sink->segment || chain.size == 0)
        return true;
    source->noted_in = sink->segment;
    for (struct cursor in = cursor_over(chain.data, chain.size); in.left > 0; cursor_varint(&in)) {
        note_text(cache, (uint32_t)cursor_varint(&in), sink);
        note_text(cache, (uint32_t)cursor_varint(&in), sink);
    }
    sink->write(sink->context, &(struct note){NOTE_SOURCE, .source = {sink->module, source->offset,
                                                                      source->size, chain, 0}});
    return true;
}

static void put_text(struct source_cache *cache, const char *text, struct buffer *chain)
{
    const uint32_t id = ARRAY_RESERVE(&cache->texts_noted_in, 1)
                            ? dictionary_add(&cache->texts, text, strlen(text))
                            : MAP_MISSING;
    if (id == cache->texts_noted_in.count)
        cache->texts_noted_in.items[cache->texts_noted_in.count++] = 0;
    buffer_put_varint(chain, id);
    chain->failed |= id == MAP_MISSING;
}

static uint32_t add_chain(struct source_cache *cache, struct bytes positions)
{
    CLEANUP(buffer_free) struct buffer chain = {0};
    for (struct cursor in = cursor_over(positions.data, positions.size); in.left > 0;) {
        put_text(cache, cursor_string(&in), &chain);
        put_text(cache, cursor_string(&in), &chain);
        buffer_put_varint(&chain, cursor_varint(&in));
    }
    return chain.failed
               ? MAP_MISSING
               : dictionary_add(&cache->chains, chain.size ? (char *)chain.data : "", chain.size);
}

void source_cache_put(struct source_cache *cache, const struct found_source *found,
                      uint64_t segment)
{
    enter_segment(cache, segment);
    /* What it knows stays, so that notes never disagree; the new one fills the gap at its offset.
     */
    const size_t index = first_ending_after(cache, found->asked);
    struct cached_source source = {found->offset, .size = found->size};
    uint64_t end = found->offset + found->size;
    if (index > 0) {
        const struct cached_source *before = &cache->sources.items[index - 1];
        source.offset = MAX(source.offset, before->offset + before->size);
    }
    if (index < cache->sources.count)
        end = MIN(end, cache->sources.items[index].offset);
    if (end <= found->asked || weight(cache) > MAX_WEIGHT || !ARRAY_RESERVE(&cache->sources, 1) ||
        (source.chain = add_chain(cache, found->positions)) == MAP_MISSING)
        return;
    source.size = end - source.offset;
    struct cached_source *items = cache->sources.items;
    memmove(items + index + 1, items + index, (cache->sources.count++ - index) * sizeof *items);
    items[index] = source;
}
