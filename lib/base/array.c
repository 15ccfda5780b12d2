#include "lib/base/array.h"

#include <string.h>

enum {
    FIRST_CAPACITY = 8
};

bool array_grow(void *address_of_items, size_t *capacity, size_t count, size_t extra,
                size_t item_size)
{
    size_t needed;
    if (__builtin_add_overflow(count, extra, &needed))
        return false;
    const size_t grown = MAX(MAX(needed, *capacity + *capacity / 2), (size_t)FIRST_CAPACITY);
    void *items;
    memcpy(&items, address_of_items, sizeof items);
    items = reallocarray(items, grown, item_size);
    if (!items)
        return false;
    memcpy(address_of_items, &items, sizeof items);
    *capacity = grown;
    return true;
}
