/* Collects stalls from all hosts, merges those that are alike, and ranks what comes of them. */
#pragma once

#include "client/explain/findings.h"
#include "lib/base/dictionary.h"

#define STALL_DETAIL_SIZE 400

struct stall {
    struct finding finding; /* without its score, its summary, and what it says of like stalls */
    uint32_t program;       /* the victim's */
    double weight;          /* near 1: how sure it is that time was lost, and that it matters */
    char detail[STALL_DETAIL_SIZE]; /* what only its finder knows, to end the summary */
};

/* Zeroed, it is empty. */
struct stalls {
    ARRAY(struct stall_group) groups;
    ARRAY(struct stall_member) members;
    struct dictionary keys; /* of the groups */
};

void stalls_release(struct stalls *stalls);
uint64_t stalls_weight(const struct stalls *stalls);

/* `in_window` is how much of the time lost counts towards its rank. False without memory. */
bool stalls_add(struct stalls *stalls, const struct stall *stall, uint64_t in_window);
/* Fills `findings->ranked`. False without memory. */
bool stalls_rank(struct stalls *stalls, struct reader *reader, struct findings *findings);
