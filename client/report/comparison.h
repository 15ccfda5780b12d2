/* Works out the two selections that a comparison reads, and how long each was recorded for. */
#pragma once

#include "client/read/reader.h"
#include "lib/base/dictionary.h"

struct base_options {
    struct time_option since;
    struct time_option until;
    struct word_list where;
};

static inline bool base_is_given(const struct base_options *base)
{
    return base->since.is_set || base->until.is_set || base->where.count > 0;
}

/* Zeroed at first. The selections own their lists of conditions, and nothing else. */
struct comparison {
    struct selection now;
    struct selection base;
    struct selection both; /* what must be fetched */
    struct dictionary negations;
    ARRAY(struct presence) presences; /* by boot */
    bool follows_presence;
};

int comparison_plan(struct comparison *comparison, const struct selection *given,
                    const struct base_options *base, struct error *error);
void comparison_release(struct comparison *comparison);

/* Call it before reading each side, and pass it every sample. */
int comparison_begin_side(struct comparison *comparison, const struct reader *reader,
                          const struct base_options *base, struct error *error);
void comparison_see_sample(struct comparison *comparison, const struct sample *sample);

/*
 * The time that an event was recorded. Builds take turns on a host, so with a base of processes it
 * is only the part from each boot's first selected sample to its last.
 */
uint64_t comparison_recorded(const struct comparison *comparison, const struct reader *reader,
                             const struct event *event);
