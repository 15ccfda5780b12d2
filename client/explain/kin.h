/*
 * Who serves whom. A server that waits for its client is idle, and a client that waits for its
 * server is stalled, but the two waits look the same. What tells them apart is that a server is
 * there first, and that a parent gives work to its children.
 */
#pragma once

#include "client/explain/past.h"
#include "client/explain/site.h"

/* What the thread that is waited for is to the one that waits. */
enum kin {
    KIN_PEER, /* or nothing is known */
    KIN_SERVER,
    KIN_CLIENT,
    KIN_CHILD, /* a descendant that runs another program */
};

enum kin kin_of(const struct past *past, const struct task *waiter, const struct site *site,
                const struct task *waker);

/* Whether they are one process, or copies of one. */
bool kin_is_family(const struct past *past, const struct task *first, const struct task *second);
/* Whether the first's family is known to have started well after the second's. */
bool kin_is_younger(const struct past *past, const struct task *first, const struct task *second);
