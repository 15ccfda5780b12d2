/*
 * The sampler reads the host's and the cgroups' counters for `context = yes`. A file of the
 * kernel's can be slow, so it reads on a thread of its own, and hands each round to the main
 * thread. Only the main thread calls these.
 *
 * While the host is quiet, most rounds read only CPU time and pressure, and wait to be handed over
 * with the next full one.
 */
#pragma once

#include "daemon/context/round.h"

struct event_base;
struct sampler;

/* The counters that this host has. */
counter_mask sampler_available(void);

struct sampler_options {
    struct event_base *base;
    uint64_t read_every;
    uint64_t flush_every;
    /* On the main thread, in order. The round is borrowed. */
    void (*take)(void *context, const struct context_round *round);
    void *context;
};

int sampler_start(const struct sampler_options *options, struct sampler **sampler);
/* Takes NULL. A thread that is stuck in a read is left to end by itself. */
void sampler_free(struct sampler *sampler);

/* Has everything read now, and handed over. If that is slow, it comes after this returns. */
void sampler_catch_up(struct sampler *sampler);
