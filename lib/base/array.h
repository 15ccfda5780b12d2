/* Growable arrays of any type. A zeroed one is empty; its owner calls ARRAY_FREE. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(fixed_array) (sizeof(fixed_array) / sizeof((fixed_array)[0]))

/* Orders two numbers, for qsort. */
#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Makes room for `extra` more items. False without memory, and the array is unchanged. */
#define ARRAY_RESERVE(array, extra)                                                                \
    ((array)->capacity - (array)->count >= (size_t)(extra) ||                                      \
     array_grow(&(array)->items, &(array)->capacity, (array)->count, (extra),                      \
                sizeof *(array)->items))

/* Appends a value. False without memory. */
#define ARRAY_PUSH(array, ...)                                                                     \
    (ARRAY_RESERVE(array, 1)                                                                       \
         ? ((array)->items[(array)->count] = (__VA_ARGS__), ++(array)->count, true)                \
         : false)

/* The bytes that it holds. */
#define ARRAY_WEIGHT(array) ((uint64_t)(array)->capacity * sizeof *(array)->items)

#define ARRAY_FOR_EACH(item, array)                                                                \
    for (__typeof__((array)->items + 0) item = (array)->items;                                     \
         item && item < (array)->items + (array)->count; item++)

#define ARRAY_SORT(array, compare)                                                                 \
    ((array)->count > 1 ? qsort((array)->items, (array)->count, sizeof *(array)->items, compare)   \
                        : (void)0)

#define ARRAY_FREE(array)                                                                          \
    (free((void *)(array)->items), (array)->items = NULL,                                          \
     (void)((array)->count = (array)->capacity = 0))

bool array_grow(void *address_of_items, size_t *capacity, size_t count, size_t extra,
                size_t item_size);
