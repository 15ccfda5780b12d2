/*
 * Reads all that a page shows: each sampled event, the waits, any base to compare them with, or
 * else the findings. These take a pass each, and share one profile's call tree.
 */
#pragma once

#include "client/flame/page_findings.h"
#include "client/report/comparison.h"

struct page_options {
    struct profile_options profile;
    struct base_options base;
    struct word_list sort;
};

/* An event, or the waits. `event` is NULL if it is not read. */
struct page_event {
    const struct event *event;
    struct event_totals totals;
    struct grid grid;
    struct grid base;
    uint64_t base_recorded;
};

struct page_base {
    int64_t wall_from;
    int64_t wall_until;
    char *gaps; /* as lines of text */
};

/* Zeroed at first. */
struct page_content {
    const struct page_options *options;
    struct selection asked; /* before it was widened */
    struct profile profile;
    struct layout samples_layout;
    struct layout waits_layout;
    struct grid_window window;

    ARRAY(struct page_event) events; /* by the reader's index */
    const struct event *clock;       /* that makes wall time with the waits; or NULL */
    struct page_event waits;
    struct wait_evidence evidence;
    struct page_findings findings;

    bool is_comparison;
    bool is_reading_base;
    struct comparison comparison;
    struct page_base base;

    uint64_t least_samples; /* frames with fewer were merged into their callers */
};

/* Opens the reader, and checks the options against it. Release the content whatever the result. */
int page_content_open(struct page_content *content, const struct page_options *options,
                      struct invocation *invocation, struct error *error);
/* Leaves the reader's coverage with the gaps of all that the page shows, but for the base. */
int page_content_read(struct page_content *content, struct invocation *invocation,
                      struct error *error);
void page_content_release(struct page_content *content);

bool page_content_shows(const struct page_content *content, const struct page_event *event);
bool page_content_is_empty(const struct page_content *content);
