#include "lib/base/dictionary.h"

#include <xxhash.h>

void dictionary_free(struct dictionary *dictionary)
{
    ARRAY_FOR_EACH(entry, &dictionary->entries)
        free(*entry);
    ARRAY_FREE(&dictionary->entries);
    map_free(&dictionary->by_hash);
    dictionary->bytes_held = 0;
}

/* Strings with one hash are told apart by `rank`, which ends at the first that is free. */
static uint32_t search(const struct dictionary *dictionary, struct bytes wanted, uint64_t hash,
                       uint32_t *rank)
{
    for (*rank = 0;; ++*rank) {
        const uint32_t number = map_get(&dictionary->by_hash, hash, *rank);
        if (number == MAP_MISSING)
            return number;
        const struct bytes *entry = dictionary_at(dictionary, number);
        if (entry->size == wanted.size &&
            (wanted.size == 0 || memcmp(entry->data, wanted.data, wanted.size) == 0))
            return number;
    }
}

uint32_t dictionary_find(const struct dictionary *dictionary, const void *data, size_t size)
{
    uint32_t rank;
    return search(dictionary, (struct bytes){data, size}, XXH3_64bits(data, size), &rank);
}

uint32_t dictionary_add(struct dictionary *dictionary, const void *data, size_t size)
{
    const uint64_t hash = XXH3_64bits(data, size);
    uint32_t rank;
    uint32_t number = search(dictionary, (struct bytes){data, size}, hash, &rank);
    if (number != MAP_MISSING || !ARRAY_RESERVE(&dictionary->entries, 1))
        return number;

    number = (uint32_t)dictionary->entries.count;
    struct bytes *entry = malloc(sizeof *entry + size + 1);
    if (!entry || !map_put(&dictionary->by_hash, hash, rank, number)) {
        free(entry);
        return MAP_MISSING;
    }
    uint8_t *copy = (uint8_t *)(entry + 1);
    if (size > 0)
        memcpy(copy, data, size);
    copy[size] = '\0';
    *entry = (struct bytes){copy, size};
    dictionary->entries.items[dictionary->entries.count++] = entry;
    dictionary->bytes_held += size;
    return number;
}

const char *dictionary_intern(struct dictionary *dictionary, const char *text)
{
    const uint32_t number = dictionary_add(dictionary, text, strlen(text));
    return number == MAP_MISSING ? NULL : (const char *)dictionary_at(dictionary, number)->data;
}
