/*
 * A hash table from a 96-bit key, given in two parts, to an index into an array that the caller
 * keeps. A zeroed map is empty.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAP_MISSING UINT32_MAX

struct map_slot {
    uint64_t key;
    uint32_t subkey;
    uint32_t value; /* MAP_MISSING in a free slot */
};

struct map {
    struct map_slot *slots;
    size_t capacity; /* zero or a power of two */
    size_t count;
};

void map_free(struct map *map);
/* Empties the map and keeps its memory. */
void map_clear(struct map *map);
/* Adds or replaces. False without memory, and the map is unchanged. */
bool map_put(struct map *map, uint64_t key, uint32_t subkey, uint32_t value);
void map_remove(struct map *map, uint64_t key, uint32_t subkey);

static inline size_t map_home(const struct map *map, uint64_t key, uint32_t subkey)
{
    uint64_t hash = (key + subkey * UINT64_C(0xd6e8feb86659fd93)) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (size_t)(hash >> 32) & (map->capacity - 1);
}

/* The key's slot, or the free one where it would go. The map must have a capacity. */
static inline struct map_slot *map_probe(const struct map *map, uint64_t key, uint32_t subkey)
{
    for (size_t i = map_home(map, key, subkey);; i = (i + 1) & (map->capacity - 1)) {
        struct map_slot *slot = &map->slots[i];
        if (slot->value == MAP_MISSING || (slot->key == key && slot->subkey == subkey))
            return slot;
    }
}

static inline uint32_t map_get(const struct map *map, uint64_t key, uint32_t subkey)
{
    return map->count ? map_probe(map, key, subkey)->value : MAP_MISSING;
}

/* The bytes that it holds. */
static inline uint64_t map_weight(const struct map *map)
{
    return (uint64_t)map->capacity * sizeof *map->slots;
}
