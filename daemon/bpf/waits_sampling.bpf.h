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
 */
#pragma once

#include "daemon/bpf/kernel.bpf.h"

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

const volatile __u64 min_wait;
const volatile __u32 budget; /* samples a second */

struct thread_sampling {
    __u64 progress; /* in units of which a whole is min_wait << FRACTION_BITS */
    __u64 classes;  /* a bit for each that it has had in this epoch */
    __u64 earlier_classes;
    __u64 epoch;
};

/* A round lasts a second, or until the budget is spent. Counts need not be exact. */
__u64 round_began;
__u8 doublings[CLASSES];
__u32 round_total;
__u32 round_counts[CLASSES];
__u32 unusual_counts[CLASSES];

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
    const __u32 total = round_total, target = budget - budget / 8;
    round_total = 0;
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
    return 0;
}

static __always_inline void sampling_start(struct thread_sampling *thread)
{
    const __u64 random = (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    thread->progress = random % (min_wait << FRACTION_BITS);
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
};

/* The time that the wait stands for, or 0 if it is not kept. */
static __always_inline __u64 sampling_weigh(struct thread_sampling *thread,
                                            struct wait_lengths wait, __u64 now)
{
    if ((__s64)(now - round_began) >= (__s64)SECOND)
        end_round(now);
    const __u64 length = wait.blocked + wait.runnable;
    const bool is_runnable = wait.runnable > wait.blocked;
    const __u32 kind = is_runnable          ? KIND_RUNNABLE
                       : wait.has_timed_out ? KIND_TIMED_OUT
                                            : KIND_WOKEN;
    __u64 class = kind * OCTAVES;
    __u32 scale = 0;
    bool is_unusual = false;
    if (length >= min_wait) {
        const __u32 octave = octave_of(is_runnable ? wait.runnable : wait.blocked);
        class += octave;
        scale = octave - 1;
        is_unusual = learn_class(thread, (__u32) class, now);
    }
    if (wait.must_keep)
        return length;
    barrier_var(class);
    if (class >= CLASSES)
        return 0;

    const __u32 level = doublings[class];
    __u64 period = length;
    if (length >> scale < min_wait << level) {
        if (is_unusual && unusual_counts[class] < budget) {
            unusual_counts[class]++;
            return length;
        }
        thread->progress += length >> scale << FRACTION_BITS >> level;
        if (thread->progress < min_wait << FRACTION_BITS)
            return 0;
        thread->progress -= min_wait << FRACTION_BITS;
        period = min_wait << scale << level;
    }
    round_counts[class]++;
    if (++round_total >= budget)
        end_round(now);
    return period;
}
