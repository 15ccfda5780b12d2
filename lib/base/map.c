#include "lib/base/map.h"

#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CAPACITY = 16
};

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}

void map_clear(struct map *map)
{
    if (map->count)
        memset(map->slots, 0xff, map->capacity * sizeof *map->slots);
    map->count = 0;
}

static bool grow(struct map *map)
{
    struct map grown = {.capacity = map->capacity ? map->capacity * 2 : FIRST_CAPACITY,
                        .count = map->count};
    grown.slots = reallocarray(NULL, grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    memset(grown.slots, 0xff, grown.capacity * sizeof *grown.slots);
    for (size_t i = 0; i < map->capacity; i++) {
        const struct map_slot *slot = &map->slots[i];
        if (slot->value != MAP_MISSING)
            *map_probe(&grown, slot->key, slot->subkey) = *slot;
    }
    free(map->slots);
    *map = grown;
    return true;
}

bool map_put(struct map *map, uint64_t key, uint32_t subkey, uint32_t value)
{
    if (map->count >= map->capacity / 4 * 3 && !grow(map))
        return false;
    struct map_slot *slot = map_probe(map, key, subkey);
    map->count += slot->value == MAP_MISSING;
    *slot = (struct map_slot){key, subkey, value};
    return true;
}

void map_remove(struct map *map, uint64_t key, uint32_t subkey)
{
    if (map_get(map, key, subkey) == MAP_MISSING)
        return;
    const size_t mask = map->capacity - 1;
    size_t hole = (size_t)(map_probe(map, key, subkey) - map->slots);
    /* Later entries of the run move back, so that lookups need no tombstones. */
    for (size_t i = (hole + 1) & mask; map->slots[i].value != MAP_MISSING; i = (i + 1) & mask) {
        const size_t home = map_home(map, map->slots[i].key, map->slots[i].subkey);
        if (((i - home) & mask) >= ((i - hole) & mask)) {
            map->slots[hole] = map->slots[i];
            hole = i;
        }
    }
    map->slots[hole].value = MAP_MISSING;
    map->count--;
}
