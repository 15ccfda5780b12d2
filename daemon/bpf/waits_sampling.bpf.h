/*
 * Decides which waits are kept, and what each stands for.
 *
 * Waits fall into classes, by their kind and by their length in octaves above `min_wait`. Each
 * class has a threshold. It starts so low that all waits of at least `min_wait` are kept, and when
 * the budget is exceeded it doubles in the classes that give the most samples. So a pool of threads
 * that sleep 100 ms over and over thins only waits like its own. Even there, a thread's wait is
 * kept if that thread has had none of its class lately.
 *
 * A wait below its threshold adds length / threshold to its thread's progress, and is kept when
 * that passes a whole number. Progress starts at random, so this is unbiased like tossing a coin,
 * but a thread's sum is off by no more than a threshold.
 *
 * That is too coarse to time a stall that is made of many waits. So when a thread *begins* to spend
 * much of its time in one kind of trouble, its threshold for that is a small part of the time that
 * the trouble has cost it so far. Each kind of trouble has an allowance of such samples.
 */
#pragma once

#include "daemon/bpf/waits_backlog.bpf.h"

#define SECOND 1000000000ULL

enum wait_kind {
    KIND_TIMED_OUT,
    KIND_WOKEN,
    KIND_RUNNABLE, /* for most of its length */
    KINDS,
};

#define OCTAVES 16 /* the first is of all waits below min_wait */
#define CLASSES (KINDS * OCTAVES)
#define MAX_DOUBLINGS 14
#define FRACTION_BITS 12
/* A thread remembers the classes of its waits for between one and two of these, of 8.6 s. */
#define EPOCH_BITS 33
/* A class may keep a second's budget of unusual waits at once, and regains this part each second.
 */
#define UNUSUAL_SHARE 8

enum trouble {
    TROUBLE_RUN_QUEUE,
    TROUBLE_UNINTERRUPTIBLE,
    TROUBLE_FUTEX,
    TROUBLE_FUTEX_TIMEOUT,
    TROUBLE_LONG_WAITS,
    TROUBLE_STALL, /* a wait so long that it is one by itself, or a piece of one between timeouts */
    TROUBLES,
    NO_TROUBLE = TROUBLES,
};

#define SHORTEST_TROUBLE 20000 /* nanoseconds */
#define PART_OF_SLICE 250000
#define STALL_LENGTH 16 /* times min_wait */
#define ONSET_PARTS 24
#define ONSET_LENGTH (4 * SECOND)    /* of time lost, after which the trouble is no longer new */
#define ONSET_CALM (SECOND * 3 / 10) /* after which it is new again */
#define ONSET_LEAST_SHARE 8 /* a thread that loses less than one part in so many has none */
#define ONSET_ALLOWANCE 4   /* seconds of the budget */
#define ONSET_BURST 2 /* the most that all kinds of trouble may spend in one second, likewise */
#define ONSET_FRACTION_BITS 20

const volatile __u64 min_wait = 1; /* the loader sets both */
const volatile __u32 budget;       /* samples a second */

struct onset {
    __u64 last_end; /* 0 before its first wait */
    __u32 lost;     /* nanoseconds */
    __u32 progress;
};

struct thread_sampling {
    __u64 progress[KINDS]; /* in units of which a whole is min_wait << FRACTION_BITS */
    __u64 classes;         /* a bit for each that it has had in this epoch */
    __u64 earlier_classes;
    __u64 epoch;
    struct onset onsets[TROUBLES];
};

/* A round lasts a second, or until the budget is spent. Counts need not be exact. */
__u64 round_began;
__u8 doublings[CLASSES];
__u32 round_total;
__u32 round_counts[CLASSES];
__u32 unusual_counts[CLASSES];
__u32 onset_counts[TROUBLES];
__u32 round_onsets;
__u64 onset_second;
__u32 onsets_in_second;

struct round {
    __u32 mean;     /* of the classes that gave samples */
    __u32 increase; /* of their doublings, for those that gave more; 0 within the budget */
    __u32 spare;    /* samples that a lower threshold may add */
    __u32 regained; /* of each class's allowance of unusual waits */
};

/* Global functions are verified once, and not for each turn of a loop. */
__noinline int count_if_used(__u32 class)
{
    return class < CLASSES && round_counts[class] > 0;
}

__noinline int adjust_class(__u32 class, struct round *round)
{
    if (class >= CLASSES || !round)
        return 0;
    const __u32 count = round_counts[class], unusual = unusual_counts[class];
    __u32 level = doublings[class];
    round_counts[class] = 0;
    unusual_counts[class] = unusual > round->regained ? unusual - round->regained : 0;
    if (round->increase) {
        level += count >= round->mean ? round->increase : 0;
    } else if (count == 0) {
        level /= 2;
    } else if (level > 1 && count * 6 <= round->spare) {
        level -= 2;
        round->spare -= count * 3;
    } else if (level > 0 && (count <= round->spare || count < round->mean / 4)) {
        level--;
        round->spare -= count <= round->spare ? count : 0;
    }
    doublings[class] = (__u8)(level < MAX_DOUBLINGS ? level : MAX_DOUBLINGS);
    return 0;
}

__noinline int end_round(__u64 now)
{
    const __u64 began = round_began;
    if (now <= began || __sync_val_compare_and_swap(&round_began, began, now) != began)
        return 0;
    const __u64 length = now - began < SECOND ? now - began : SECOND;
    const __u32 onsets = round_onsets < budget / 2 ? round_onsets : budget / 2;
    const __u32 total = round_total, target = budget - budget / 8 - onsets;
    round_total = round_onsets = 0;
    __u32 used = 0;
    for (__u32 class = 0; class < CLASSES; class ++)
        used += (__u32)count_if_used(class);
    struct round round = {.mean = used ? (total + used - 1) / used : 0,
                          .spare = total < target ? target - total : 0,
                          .regained = (__u32)(budget * length / SECOND + UNUSUAL_SHARE - 1) /
                                      UNUSUAL_SHARE};
    if (length < SECOND)
        round.increase = length < SECOND / 8 ? 3 : length < SECOND / 3 ? 2 : 1;
    for (__u32 class = 0; class < CLASSES; class ++)
        adjust_class(class, &round);
    for (__u32 trouble = 0; trouble < TROUBLES; trouble++)
        onset_counts[trouble] -=
            onset_counts[trouble] < round.regained ? onset_counts[trouble] : round.regained;
    return 0;
}

static __always_inline void sampling_start(struct thread_sampling *thread, __u64 now)
{
    const __u64 random = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    for (__u32 kind = 0; kind < KINDS; kind++)
        thread->progress[kind] = random % (min_wait << FRACTION_BITS);
    for (__u32 trouble = 0; trouble < TROUBLES; trouble++)
        thread->onsets[trouble].progress = random & ((1U << ONSET_FRACTION_BITS) - 1);
    /* A thread that makes long waits from the start is idle. One that first works is not. */
    thread->onsets[TROUBLE_LONG_WAITS].lost = ONSET_LENGTH;
    thread->onsets[TROUBLE_LONG_WAITS].last_end = now;
}

/* From 1. Without branches, which would multiply the verifier's work. */
static __always_inline __u32 octave_of(__u64 length)
{
    const __u64 highest = 1ULL << (OCTAVES - 2), multiple = length / min_wait | 1;
    __u32 bits = (__u32)(multiple < highest ? multiple : highest);
    bits |= bits >> 1;
    bits |= bits >> 2;
    bits |= bits >> 4;
    bits |= bits >> 8;
    return (__u32)__builtin_popcount(bits);
}

__noinline int doublings_of(__u32 kind, __u64 length)
{
    __u64 class = kind * OCTAVES + octave_of(length);
    barrier_var(class);
    return class < CLASSES ? doublings[class] : 0;
}

/* The classes of the thread's waits of late. */
static __always_inline __u64 recent_classes(const struct thread_sampling *thread, __u64 now)
{
    const __u64 age = (now >> EPOCH_BITS) - thread->epoch;
    return age == 0 ? thread->classes | thread->earlier_classes : age == 1 ? thread->classes : 0;
}

/* Whether the thread has lately had a wait of about this length, or a longer one. */
static __always_inline bool sampling_is_usual(const struct thread_sampling *thread, __u64 length,
                                              __u64 now)
{
    const __u64 classes = recent_classes(thread, now);
    const __u16 octaves = (__u16)(classes | classes >> OCTAVES | classes >> 2 * OCTAVES);
    return octaves >> octave_of(length);
}

/* Notes the class for the thread. True if it is new to it. */
static __always_inline bool learn_class(struct thread_sampling *thread, __u32 class, __u64 now)
{
    const __u64 known = recent_classes(thread, now), epoch = now >> EPOCH_BITS;
    if (epoch != thread->epoch) {
        thread->earlier_classes = known;
        thread->classes = 0;
        thread->epoch = epoch;
    }
    thread->classes |= 1ULL << class;
    return !(known >> class & 1);
}

struct wait_lengths {
    __u64 blocked;
    __u64 runnable;
    bool has_timed_out;
    bool must_keep;
    bool is_uninterruptible;
    bool is_at_futex; /* need not be set below SHORTEST_TROUBLE */
};

static __always_inline enum trouble trouble_of(struct wait_lengths wait)
{
    const __u64 length = wait.blocked + wait.runnable;
    if (length < SHORTEST_TROUBLE)
        return NO_TROUBLE;
    if (length >= STALL_LENGTH * min_wait)
        return TROUBLE_STALL;
    if (wait.is_uninterruptible)
        return TROUBLE_UNINTERRUPTIBLE;
    if (wait.runnable >= PART_OF_SLICE && 3 * wait.runnable >= wait.blocked)
        return TROUBLE_RUN_QUEUE;
    if (length >= 2 * min_wait)
        return TROUBLE_LONG_WAITS;
    return !wait.is_at_futex    ? NO_TROUBLE
           : wait.has_timed_out ? TROUBLE_FUTEX_TIMEOUT
                                : TROUBLE_FUTEX;
}

/* Notes a wait. Returns its threshold, which only earlier waits decide; 0 if the trouble is not
 * new. */
static __always_inline __u64 onset_add(struct onset *onset, __u64 length, __u64 now)
{
    const __u64 began = now - length,
                calm = onset->last_end && began > onset->last_end ? began - onset->last_end : 0;
    const __u64 forgiven = calm >= ONSET_CALM ? ONSET_LENGTH : calm / ONSET_LEAST_SHARE;
    const __u64 lost = onset->lost > forgiven ? onset->lost - forgiven : 0;
    onset->last_end = now;
    onset->lost = (__u32)(lost + length < ONSET_LENGTH ? lost + length : ONSET_LENGTH);
    if (lost + length < min_wait || lost >= ONSET_LENGTH - ONSET_CALM)
        return 0;
    return lost / ONSET_PARTS > min_wait ? lost / ONSET_PARTS : min_wait;
}

__noinline int onset_has_room(__u64 now)
{
    if (now / SECOND != onset_second) {
        onset_second = now / SECOND;
        onsets_in_second = 0;
    }
    return onsets_in_second < ONSET_BURST * budget && !ring_is_fuller_than(ROOM_FOR_ALLOWANCES);
}

/* The time that a wait stands for at that threshold, or 0 if it is not kept. */
static __always_inline __u64 onset_weigh(struct onset *onset, __u64 length, __u64 threshold)
{
    if (length >= threshold)
        return length;
    onset->progress += (__u32)((length << ONSET_FRACTION_BITS) / threshold);
    if (onset->progress < 1U << ONSET_FRACTION_BITS)
        return 0;
    onset->progress -= 1U << ONSET_FRACTION_BITS;
    return threshold;
}

/*
 * The short way for most waits of a busy host, which are too brief to be trouble. True if this is
 * one that is not kept, and it has then been counted. The rest are for sampling_weigh.
 */
static __always_inline bool sampling_skips(struct thread_sampling *thread, __u64 blocked,
                                           __u64 runnable, bool has_timed_out, __u64 now)
{
    const __u64 length = blocked + runnable;
    if (length >= SHORTEST_TROUBLE || length >= min_wait || now - round_began >= SECOND)
        return false;
    __u64 kind = runnable > blocked ? KIND_RUNNABLE : has_timed_out ? KIND_TIMED_OUT : KIND_WOKEN;
    barrier_var(kind);
    if (kind >= KINDS)
        return false;
    const __u64 progress =
        thread->progress[kind] + (length << FRACTION_BITS >> doublings[kind * OCTAVES]);
    if (progress >= min_wait << FRACTION_BITS)
        return false;
    thread->progress[kind] = progress;
    return true;
}

/* The time that the wait stands for, or 0 if it is not kept. */
static __always_inline __u64 sampling_weigh(struct thread_sampling *thread,
                                            struct wait_lengths wait, __u64 now)
{
    if ((__s64)(now - round_began) >= (__s64)SECOND)
        end_round(now);
    const __u64 length = wait.blocked + wait.runnable;
    const __u32 blocked_kind = wait.has_timed_out ? KIND_TIMED_OUT : KIND_WOKEN;
    bool is_runnable = wait.runnable > wait.blocked;
    /* A crowded run queue must not hide the stall that came before it, nor the other way round. */
    if (wait.blocked >= min_wait && wait.runnable >= min_wait) {
        const int of_blocked = doublings_of(blocked_kind, wait.blocked);
        const int of_runnable = doublings_of(KIND_RUNNABLE, wait.runnable);
        is_runnable = of_blocked == of_runnable ? is_runnable : of_runnable < of_blocked;
    }
    __u64 kind = is_runnable ? KIND_RUNNABLE : blocked_kind;
    __u64 class = kind * OCTAVES;
    __u32 scale = 0;
    bool is_unusual = false;
    if (length >= min_wait) {
        const __u32 octave = octave_of(is_runnable ? wait.runnable : wait.blocked);
        class += octave;
        scale = octave - 1;
        is_unusual = learn_class(thread, (__u32) class, now);
    }
    __u64 trouble = trouble_of(wait);
    barrier_var(trouble);
    const __u64 fine = trouble < TROUBLES ? onset_add(&thread->onsets[trouble], length, now) : 0;
    if (wait.must_keep)
        return length;
    barrier_var(class);
    barrier_var(kind);
    if (class >= CLASSES || kind >= KINDS)
        return 0;

    const __u32 level = doublings[class];
    __u64 period = length;
    if (length >> scale < min_wait << level) {
        if (is_unusual && unusual_counts[class] < budget &&
            !ring_is_fuller_than(ROOM_FOR_ALLOWANCES)) {
            unusual_counts[class]++;
            return length;
        }
        period = min_wait << scale << level;
        barrier_var(trouble);
        if (fine && fine < period && trouble < TROUBLES &&
            onset_counts[trouble] < ONSET_ALLOWANCE * budget && onset_has_room(now)) {
            period = onset_weigh(&thread->onsets[trouble], length, fine);
            if (period) {
                onset_counts[trouble]++;
                round_onsets++;
                onsets_in_second++;
            }
            return period;
        }
        __u64 *progress = &thread->progress[kind];
        *progress += length >> scale << FRACTION_BITS >> level;
        if (*progress < min_wait << FRACTION_BITS)
            return 0;
        *progress -= min_wait << FRACTION_BITS;
    }
    round_counts[class]++;
    if (++round_total >= budget)
        end_round(now);
    return period;
}
