#include "lib/symbols/symbol_cache.h"

#include <stdio.h>

#include "lib/base/bisect.h"
static size_t first_ending_after(const struct symbol_cache *cache, uint64_t offset)
{
    return BISECT(i, cache->symbols.count,
                  cache->symbols.items[i].offset + cache->symbols.items[i].size <= offset);
}

struct cached_symbol *symbol_cache_find(const struct symbol_cache *cache, uint64_t offset)
{
    const size_t index = first_ending_after(cache, offset);
    return index < cache->symbols.count && cache->symbols.items[index].offset <= offset
               ? &cache->symbols.items[index]
               : NULL;
}

struct cached_symbol *symbol_cache_put(struct symbol_cache *cache, const struct found_symbol *found,
                                       uint64_t time)
{
    struct cached_symbol *same = symbol_cache_find(cache, found->offset);
    if (same && same->offset == found->offset && same->size == found->size &&
        same->has_only_bounds == found->has_only_bounds &&
        strcmp(same->name ? same->name : "", found->name) == 0)
        return same;

    struct cached_symbol symbol = {
        .offset = found->offset, .size = found->size, .has_only_bounds = found->has_only_bounds};
    if (!ARRAY_RESERVE(&cache->symbols, 1) ||
        (*found->name && asprintf(&symbol.name, "%s%c%s", found->name, '\0', found->owner) < 0))
        return NULL;
    symbol.owner = symbol.name ? symbol.name + strlen(symbol.name) + 1 : "";

    struct cached_symbol *items = cache->symbols.items;
    const size_t first = first_ending_after(cache, symbol.offset);
    size_t end = first;
    for (; end < cache->symbols.count && items[end].offset < symbol.offset + symbol.size; end++) {
        if (items[end].name)
            symbol.from = time;
        free(items[end].name);
    }
    memmove(items + first + 1, items + end, (cache->symbols.count - end) * sizeof *items);
    cache->symbols.count = cache->symbols.count + 1 - (end - first);
    items[first] = symbol;
    return &items[first];
}

void symbol_cache_trim(struct symbol_cache *cache, uint64_t segment)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(symbol, &cache->symbols) {
        if (symbol->noted_in == segment)
            cache->symbols.items[kept++] = *symbol;
        else
            free(symbol->name);
    }
    cache->symbols.count = kept;
}

void symbol_cache_free(struct symbol_cache *cache)
{
    ARRAY_FOR_EACH(symbol, &cache->symbols)
        free(symbol->name);
    ARRAY_FREE(&cache->symbols);
}
