/*
 * What is usual for a thread, and for its program, at each site where it waits. It is learnt from
 * the recording itself, so a stall is judged against all else that was read.
 */
#pragma once

#include "client/explain/past.h"
#include "client/explain/site.h"

#define USUAL_BUCKETS 24 /* of lengths, each twice the last */

/* The spells of waiting at one site. */
struct habit {
    uint64_t time;
    uint64_t first; /* when the first began, and the last ended */
    uint64_t last;
    float counts[USUAL_BUCKETS];
    uint32_t occasions[USUAL_BUCKETS]; /* of that length or more; those that overlap count once */
    float woken[WOKEN_BY_KINDS];
    uint32_t waker; /* the task that ended most of them, if any did; or NOBODY */
    float waker_lead;
};

/* Zeroed, it is empty. */
struct usual {
    ARRAY(struct habit) habits;
    struct map by_task;
    struct map by_program;
    ARRAY(uint64_t) waiting; /* all the time that each task was blocked */
};

/* Also joins the waits into spells. False without memory. */
bool usual_learn(struct usual *usual, struct past *past, struct sites *sites);
void usual_release(struct usual *usual);

/* NULL if the task never waited there. */
const struct habit *usual_habit(const struct usual *usual, uint32_t task, const struct site *site);
void habit_count(struct habit *habit, uint64_t length, float count);
/* The median length, to within a factor of two; 0 if there were too few. */
uint64_t habit_typical(const struct habit *habit);
enum woken_by habit_woken_by(const struct habit *habit);

enum verdict {
    VERDICT_UNKNOWN, /* there is too little to go by */
    VERDICT_UNUSUAL, /* spells here are nearly all far shorter */
    VERDICT_USUAL,
};

struct judgement {
    enum verdict verdict;
    uint32_t repeats; /* other occasions of about its length */
    double share; /* of the task's other waiting that is at this site; negative if it has none */
};

/* Judges one spell of a task, by that task's habit or else by its program's. */
struct judgement usual_judge(const struct usual *usual, const struct past *past, uint32_t task,
                             const struct site *site, uint64_t length);
