/* Tests samples against --event, --cpu, --pid, --comm, --unit and --where. */
#pragma once

#include "client/cli/command.h"
#include "client/read/sample_key.h"

struct filter;

/* Also sets each event's `is_selected`. Free the filter whatever the result. */
int filter_new(struct filter **made, const struct selection *selection, struct event *const *events,
               size_t event_count, bool has_waits, struct error *error);
void filter_free(struct filter *filter);

bool filter_accepts_cpu(const struct filter *filter, int32_t cpu);
bool filter_accepts_origin(const struct filter *filter, const struct origin *origin);
/* 1 or 0; or -ENOMEM. */
int filter_accepts(struct filter *filter, const struct sample *sample);
/* Whether any condition is about cgroups, and whether a process passes those. */
bool filter_tests_cgroups(const struct filter *filter);
bool filter_accepts_cgroup(const struct filter *filter, const struct process_info *process);
bool filter_accepts_wait(const struct filter *filter, const char *state, const char *waker);

/* Writes which option no sample has passed, and what would; nothing if there is no such option. */
void filter_explain(const struct filter *filter, struct buffer *text);

bool filter_is_empty(const struct filter *filter);

/* Whether the name is, or matches as a glob, an item of the list or a part between its commas. */
bool filter_lists_name(const struct word_list *list, const char *name);
/* Whether the text is the pattern, or matches it as a glob. */
bool filter_matches(const char *pattern, const char *text);
