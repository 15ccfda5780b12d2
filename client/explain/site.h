/*
 * What a stack says about the thread that has it. The kernel's frames tell the kind of a wait. The
 * words in the names of the frames above them tell a lock from waiting for work, and which frame a
 * person would want to be shown. No application's names are known here.
 */
#pragma once

#include "client/explain/finding.h"

/* Where several fit, the first holds. */
enum site_kind {
    SITE_RECLAIM,
    SITE_MAJOR_FAULT,
    SITE_DISK,
    SITE_KERNEL_LOCK,
    SITE_FILE_LOCK,
    SITE_MINOR_FAULT,
    SITE_CHILD,  /* wait4, vfork */
    SITE_LISTEN, /* accept, a signal, a terminal: what only an idle thread waits for */
    SITE_CONNECT,
    SITE_FULL, /* writing to a pipe or socket */
    SITE_PIPE,
    SITE_SOCKET,
    SITE_EVENTS, /* epoll, io_uring: any of many */
    SITE_POLL,
    SITE_FUTEX,
    SITE_SLEEP,
    SITE_OTHER,
};

enum lock_evidence {
    LOCK_NONE,
    LOCK_POSSIBLE, /* a futex or semaphore, of which queues and events are made too */
    LOCK_NAMED,    /* its callers' names say so */
    LOCK_CERTAIN,  /* a mutex, a monitor, or a lock of the kernel's */
};

struct site {
    uint32_t user_stack; /* without the kernel's frames */
    uint8_t kind;        /* enum site_kind */
    uint8_t lock;        /* enum lock_evidence */
    bool is_sleep;       /* the thread asked only for time to pass */
};

/* Start from `{.tree = tree}`. */
struct sites {
    const struct call_tree *tree;
    ARRAY(struct site) by_stack;
    ARRAY(uint8_t) kind_by_function; /* of the kernel's, plus one; 0 until it is looked up */
    ARRAY(bool) has_words;           /* by stack: `lock` and `is_sleep` are set */
};

void sites_release(struct sites *sites);
/* Learns of the stacks that the tree has gained. False without memory. */
bool sites_update(struct sites *sites);

/* For a CPU sample: `lock` and `is_sleep` may be unset. */
static inline const struct site *site_of_tick(const struct sites *sites, uint32_t stack)
{
    return &sites->by_stack.items[stack];
}

const struct site *site_of_wait(struct sites *sites, uint32_t stack);

/* The same for waits in one system call from one user stack. */
static inline uint64_t site_key(const struct site *site)
{
    return (uint64_t)site->user_stack << 8 | site->kind;
}

/* Whether it is where a thread talks to its peers. */
static inline bool site_is_exchange(const struct site *site)
{
    return site->kind >= SITE_LISTEN && site->kind <= SITE_POLL;
}

struct place site_place(const struct sites *sites, uint32_t stack);
/* The innermost function that holds a monitor, of the program's own if there is one; or NULL. */
const struct function *site_monitor_taker(const struct sites *sites, uint32_t stack);
/* Whether it is of a language's runtime or standard library, by its name. */
bool site_is_of_language(const struct function *function);
/* Whether it has a name, and is not the kernel's, the C library's or a language's own library's. */
bool site_is_own_code(const struct function *function);
