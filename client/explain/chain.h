/*
 * Follows a wait to its cause. The time that a thread waited is replaced by what its waker did in
 * that time, and so on, until a thread was not waiting for another.
 */
#pragma once

#include "client/explain/activity.h"

struct chain {
    struct link links[CHAIN_MAX_LINKS];
    uint32_t count;
    const struct task *first; /* NULL if nobody is known to have been waited for */
    const struct task *root;
    struct activity activity;  /* the root's */
    struct period period;      /* the part of the victim's wait that led to the root */
    const struct task *parent; /* the first link that waited for a child, if any, and that wait */
    const struct past_wait *parents_wait;
    bool passes_lock;   /* a link waited for a lock */
    bool passes_client; /* a link waited for work from its client */
    bool is_cycle;      /* the root waits for the victim or an earlier link, and for ever */
    bool is_root_new;   /* it was not there for most of the wait */
};

/* Follows what the task waited for in the period, where `wait` is one of its waits. */
struct chain chain_follow(struct study *study, const struct task *task,
                          const struct past_wait *wait, struct period period);

/* What its `waker` was to a wait. */
enum link_kind chain_link_kind(const struct study *study, const struct past_wait *wait);

/* Sets the finding's chain and its culprit. */
void chain_blame(const struct chain *chain, struct finding *finding);
struct link chain_link(const struct study *study, const struct task *task, enum link_kind kind,
                       const struct activity *activity);
