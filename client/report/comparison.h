/* Works out the two selections that a comparison reads, and how long each was recorded for. */
#pragma once

#include "client/read/reader.h"
#include "lib/base/dictionary.h"

struct base_options {
    struct time_option since;
    struct time_option until;
    struct word_list where;
};

/* The rows of a command's table of options, for the offset of its `struct base_options`. */
#define BASE_OPTIONS(at)                                                                           \
    BASE_OPTION(at, since, OPTION_TIME, "TIME", "compare with a window from this time"),           \
        BASE_OPTION(at, until, OPTION_TIME, "TIME", "and up to this one"),                         \
        BASE_OPTION(at, where, OPTION_LIST, "KEY=GLOB", "compare with these samples")
#define BASE_OPTION(at, member, kind, argument, help)                                              \
    {                                                                                              \
        "base-" #member, 0, kind, (at) + offsetof(struct base_options, member), argument, help     \
    }

#define BASE_IS_EMPTY "the base holds no samples to compare with"

/* Whether some --base-where is of that key. */
bool base_has_key(const struct base_options *base, const char *key);

static inline bool base_is_given(const struct base_options *base)
{
    return base->since.is_set || base->until.is_set || base->where.count > 0;
}

/* Zeroed at first. The selections own their lists of conditions, and nothing else. */
struct comparison {
    struct selection now;
    struct selection base;
    struct dictionary negations;
    ARRAY(struct presence) presences; /* by boot */
    bool follows_presence;
};

/* Widens the given window to hold both sides, so that a reader fetches and checks all they need. */
int comparison_plan(struct comparison *comparison, struct selection *given,
                    const struct base_options *base, struct error *error);
void comparison_release(struct comparison *comparison);

/* Selects a side. While it is read, pass every sample on, and check it afterwards. */
int comparison_begin_side(struct comparison *comparison, struct reader *reader,
                          const struct base_options *base, bool is_base, struct error *error);
int comparison_check_side(const struct reader *reader, struct error *error);
void comparison_see_sample(struct comparison *comparison, const struct sample *sample);

/*
 * The time that an event was recorded. Builds take turns on a host, so with a base of processes it
 * is only the part from each boot's first selected sample to its last.
 */
uint64_t comparison_recorded(const struct comparison *comparison, const struct reader *reader,
                             const struct event *event);
/* That part, summed over spans; 0 where it does not apply. */
uint64_t comparison_present(const struct comparison *comparison, const struct reader *reader,
                            const struct event *event);
/* That part of one span, where it applies. */
struct span comparison_narrow(const struct comparison *comparison, struct span span);
