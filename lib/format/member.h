/* Describes a struct's members in a table, so that one loop stores and loads them. */
#pragma once

#include "lib/base/buffer.h"

enum member_kind {
    MEMBER_END,
    MEMBER_I32,
    MEMBER_U32,
    MEMBER_U64,
    MEMBER_TEXT,
    MEMBER_BYTES,
};

struct member {
    enum member_kind kind;
    size_t offset;
};

#define MEMBER(type, name)                                                                                                                                                                             \
    {                                                                                                                                                                                                  \
        _Generic(((type *)0)->name, int32_t: MEMBER_I32, uint32_t: MEMBER_U32, uint64_t: MEMBER_U64, char *: MEMBER_TEXT, const char *: MEMBER_TEXT, struct bytes: MEMBER_BYTES), offsetof(type, name) \
    }

static inline void *member_in(const struct member *member, void *object)
{
    return (char *)object + member->offset;
}

static inline const void *member_of(const struct member *member, const void *object)
{
    return (const char *)object + member->offset;
}

static inline uint64_t member_number(const struct member *member, const void *object)
{
    const void *place = member_of(member, object);
    if (member->kind == MEMBER_I32)
        return (uint64_t)(int64_t) * (const int32_t *)place;
    return member->kind == MEMBER_U32 ? *(const uint32_t *)place : *(const uint64_t *)place;
}

static inline void member_set_number(const struct member *member, void *object, uint64_t number)
{
    if (member->kind == MEMBER_U64)
        *(uint64_t *)member_in(member, object) = number;
    else
        *(uint32_t *)member_in(member, object) = (uint32_t)number;
}
