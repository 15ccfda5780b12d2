/* Plays a script on this machine, with a thread for each task. */
#pragma once

#include "client/sched/script.h"

/* What a thread did, as this machine's kernel counted it. */
struct performance {
    int32_t tid;
    uint64_t run_time;
    uint64_t wait_time;
    bool has_wait_time;
    uint64_t wakeups;
    uint64_t early_wakeups; /* that came before their sleep, which was then as short as can be */
    uint64_t until;         /* since the start */
};

/* Fills one performance for each of the finished script's tasks. */
int player_play(const struct script *script, const struct threads *threads,
                struct performance *performances, struct error *error);
