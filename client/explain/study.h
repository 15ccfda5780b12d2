/*
 * One look at a `struct past`, shared by the finders of stalls. A finder judges one task or one
 * kind of record, and gives what it finds to study_report. To add one, list it in findings.c.
 */
#pragma once

#include "client/explain/past.h"
#include "client/explain/site.h"
#include "client/explain/stalls.h"
#include "client/explain/usual.h"

/* Weights of stalls: see struct stall. */
#define WEIGHT_CERTAIN 1.5 /* nobody waits there for want of work */
#define WEIGHT_UNUSUAL 1.0 /* it broke the thread's routine */
#define WEIGHT_PLAUSIBLE 0.5

struct study {
    const struct past *past;
    struct sites *sites;
    const struct usual *usual;
    struct stalls *stalls;
    struct period window; /* that was asked about */
    struct period turn;   /* stalls that end outside it belong to another study */
    uint64_t shortest;
    bool is_filtered;
    struct map worst_searched; /* the milliseconds lost in an episode, by program */
    uint64_t searched_time;    /* in which rivals were sought for lesser ones */
    bool has_skipped;          /* some of those */
    bool failed;               /* for want of memory */
};

static inline const struct task *study_task(const struct study *study, uint32_t task)
{
    return &study->past->tasks.items[task];
}

static inline uint32_t study_number(const struct study *study, const struct task *task)
{
    return (uint32_t)(task - study->past->tasks.items);
}

static inline const struct site *study_site(const struct study *study, const struct past_wait *wait)
{
    return site_of_wait(study->sites, wait->stack);
}

/* Judges the spell that the wait ends. */
static inline struct judgement study_judge(const struct study *study, const struct task *task,
                                           const struct past_wait *wait)
{
    return usual_judge(study->usual, study->past, study_number(study, task),
                       study_site(study, wait), period_length(wait_spell(wait)));
}

static inline const struct habit *study_habit(const struct study *study, const struct task *task,
                                              const struct past_wait *wait)
{
    return usual_habit(study->usual, study_number(study, task), study_site(study, wait));
}

/* Whether a stall in that period would be reported. */
bool study_wants(const struct study *study, struct period period);
/* A stall in which the victim lost all of the period. */
struct stall study_begin_stall(const struct study *study, const struct task *victim,
                               enum cause cause, struct period period, double weight);
struct period study_period(const struct study *study, const struct stall *stall);
void study_report(struct study *study, const struct stall *stall);
/* Appends to the stall's detail. */
void stall_describe(struct stall *stall, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
