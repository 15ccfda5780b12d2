/* What each task did, as steps that a thread can take again. A zeroed script is empty. */
#pragma once

#include "client/threads/threads.h"

#define SCRIPT_MAX_TASKS 8192
#define SCRIPT_MAX_STEPS (8U << 20)

enum step_kind {
    STEP_START, /* the task is born, or first seen */
    STEP_SLEEP,
    STEP_WAKE,
};

/* The task runs until it has had `run_time` of CPU in all, and then takes the step. */
struct step {
    uint64_t order; /* of the recorded events, so a wakeup precedes the end of its sleep */
    uint64_t run_time;
    uint64_t duration; /* of a start or sleep that no replayed task ends */
    uint32_t other;    /* the task that ends it, or that is woken; or NO_THREAD */
    uint32_t signal;   /* numbers the pairs of a sleep and its wakeup */
    enum step_kind kind;
    bool is_from_start; /* `duration` counts from the start of the recording */
};

struct task_script {
    uint32_t task;
    bool is_selected;
    ARRAY(struct step) steps;
    uint64_t run_time;
    uint64_t wait_time;
    uint64_t wakeups;
    uint64_t from;
    uint64_t until;
};

struct script {
    ARRAY(struct task_script) tasks; /* by index; once finished, only those that are selected */
    const struct origin *origin;
    uint32_t signals;
    size_t steps;
    uint64_t from;
    uint64_t until;
};

void script_release(struct script *script);

/* Takes each slice; its context is the script. */
int script_add(void *context, const struct slice *slice, struct error *error);
int script_finish(struct script *script, struct error *error);
