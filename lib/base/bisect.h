/* Binary search for a boundary, which bsearch cannot find. */
#pragma once

#include <stddef.h>

/*
 * How many of the indexes below `count` meet the condition, which must hold for all up to some
 * point and for none after it. The condition refers to the index by the name `index`.
 */
#define BISECT(index, count, ...)                                                                  \
    __extension__({                                                                                \
        size_t low_ = 0;                                                                           \
        for (size_t high_ = (count); low_ < high_;) {                                              \
            const size_t index = low_ + (high_ - low_) / 2;                                        \
            if (__VA_ARGS__)                                                                       \
                low_ = index + 1;                                                                  \
            else                                                                                   \
                high_ = index;                                                                     \
        }                                                                                          \
        low_;                                                                                      \
    })
