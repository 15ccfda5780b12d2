/*
 * What `explain` finds, as plain data. Texts belong to the reader and are lasting. A stack is a
 * node of the call tree in `struct findings`, and CALL_TREE_ROOT where there is none.
 */
#pragma once

#include "client/read/sample.h"
#include "client/report/call_tree.h"

#define CHAIN_MAX_LINKS 8

enum cause {
    CAUSE_BLOCKED,
    CAUSE_BUSY,
    CAUSE_CPU_CONTENTION,
    CAUSE_THROTTLED,
    CAUSE_DISK,
    CAUSE_NETWORK,
    CAUSE_SLEEP,
    CAUSE_MEMORY,
    CAUSE_OOM_KILL,
    CAUSE_STOPPED,
    CAUSE_CRASH,
    CAUSE_UNKNOWN, /* only of a link, or of wall time: the recording does not show it */
    CAUSE_COUNT,
};

/* "blocked", "cpu-contention": as in all output. */
const char *cause_name(enum cause cause);

struct actor {
    int32_t pid; /* 0 if there is nobody, and NO_PID if it is not known */
    int32_t tid;
    const char *comm;                   /* or NULL */
    const struct process_info *process; /* or NULL */
};

static inline bool actor_exists(const struct actor *actor)
{
    return actor->pid != 0;
}

/* Where a thread was. */
struct place {
    uint32_t stack;
    const struct function *function; /* the frame that says most to a person; or NULL */
};

/* How a thread came to be the next link of a chain. */
enum link_kind {
    LINK_WOKE,     /* it ended the wait */
    LINK_HELD,     /* it held the lock */
    LINK_HELD_GIL, /* which was that of Python's interpreter */
    LINK_LIKELY,   /* the end of the wait was not sampled, and it ends the thread's others there */
    LINK_STUCK,    /* it only began to wait for a lock at about the same time, and still does */
};

/* A thread that another waited for, and what it mostly did meanwhile. */
struct link {
    struct actor actor;
    enum link_kind kind;
    enum cause cause;
    uint64_t duration;
    struct place place;
    const struct function *monitor_taker; /* of those on its stack, one that held a monitor */
};

/* A culprit that is many processes. */
struct crowd {
    uint32_t processes; /* that were sampled; 0 if the culprit is one process */
    bool is_storm;      /* they were short-lived, and the culprit is what started them */
    const char *comm;   /* of those that used the most */
    struct actor parent;
};

struct finding {
    enum cause cause;
    const struct origin *origin; /* one of its boot's */
    double score;                /* by which findings are ranked */
    const char *summary;         /* a sentence without its time, duration, cause or full stop */

    /* The worst of the like stalls. They are not clipped to the window. */
    int64_t wall_from;
    int64_t wall_until;
    uint64_t duration; /* what the victim lost between those times */
    uint64_t waits;    /* about how many it is made of; 0 if it is one */
    bool is_open;      /* it had not ended */
    bool is_fatal;     /* it lasted until the victim was killed */
    bool is_older;     /* it began at some time before `wall_from` */
    bool is_of_lock;
    bool is_estimate; /* the duration is a sum of samples */
    struct actor victim;
    struct place place;

    struct actor culprit;
    bool is_culprit_inferred; /* from what happened at the same time, and not from a wakeup */
    struct place culprit_place;
    struct crowd crowd;
    struct link chain[CHAIN_MAX_LINKS]; /* from the victim's waker to the culprit */
    uint32_t links;

    /* All the like stalls. */
    uint32_t threads;
    uint32_t times; /* stalls that overlap count once */
    int64_t wall_first;
    int64_t wall_last;
};
