/*
 * Numbers distinct byte strings from 0, and owns one copy of each. A copy is followed by a NUL and
 * stays at its address until the dictionary is freed. A zeroed dictionary is empty.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/base/map.h"

struct dictionary {
    ARRAY(struct bytes *) entries;
    struct map by_hash;
    size_t bytes_held;
};

/* Leaves the dictionary empty and usable. */
void dictionary_free(struct dictionary *dictionary);

/* The string's number, or MAP_MISSING. */
uint32_t dictionary_find(const struct dictionary *dictionary, const void *data, size_t size);
/* The string's number, new or old; MAP_MISSING without memory. */
uint32_t dictionary_add(struct dictionary *dictionary, const void *data, size_t size);
/* The dictionary's own copy of a text, so that equal texts are equal pointers; NULL without memory.
 */
const char *dictionary_intern(struct dictionary *dictionary, const char *text);

static inline const struct bytes *dictionary_at(const struct dictionary *dictionary,
                                                uint32_t number)
{
    return dictionary->entries.items[number];
}
