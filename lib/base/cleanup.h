/* Release at the end of a scope: `CLEANUP(free_pointer) char *text = ...`. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEANUP(function) __attribute__((cleanup(function)))

/* Defines `destructor_pointer`, for CLEANUP on a variable that `destructor` frees. */
#define DEFINE_CLEANUP(type, destructor)                                                           \
    __attribute__((unused)) static inline void destructor##_pointer(type *pointer)                 \
    {                                                                                              \
        if (*pointer)                                                                              \
            destructor(*pointer);                                                                  \
    }

/* Moves a pointer or descriptor out of a variable, so that its cleanup does nothing. */
#define TAKE_POINTER(variable)                                                                     \
    __extension__({                                                                                \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = NULL;                                                                         \
        taken_;                                                                                    \
    })

static inline int take_descriptor(int *descriptor)
{
    const int taken = *descriptor;
    *descriptor = -1;
    return taken;
}

static inline void free_pointer(void *address_of_pointer)
{
    void *pointer;
    memcpy(&pointer, address_of_pointer, sizeof pointer);
    free(pointer);
}

static inline void close_descriptor(int *descriptor)
{
    if (*descriptor >= 0)
        close(take_descriptor(descriptor));
}
