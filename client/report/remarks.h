/*
 * Gathers what a report must say of its processes' runtimes: why one lacks its functions, and how
 * to have a JIT name its code.
 */
#pragma once

#include "client/read/sample.h"

#define REMARKS_MAX 8

struct remark {
    const char *text;
    const char *comm; /* of the first sample that it was true of; or NULL */
    int32_t pid;
};

/* Zeroed, it is empty. Its texts are lasting. */
struct remarks {
    struct remark items[REMARKS_MAX];
    size_t count;
};

void remarks_see(struct remarks *remarks, const struct sample *sample);
