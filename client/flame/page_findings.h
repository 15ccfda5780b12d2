/*
 * Finds what `explain` would, and reads the threads of each finding again, around its time: their
 * lanes, and their stacks in grids of their own, which stay fine however coarse the page's become.
 */
#pragma once

#include "client/explain/findings.h"
#include "client/flame/grid.h"
#include "client/flame/thread_lane.h"

#define PAGE_MAX_FINDINGS 10
#define FINDING_MAX_LANES (CHAIN_MAX_LINKS + 2)
#define THREAD_KEY                                                                                 \
    "thread" /* by which those grids part their stacks; its value is a lane's name                 \
              */

struct page_finding {
    const struct finding *finding;
    int64_t from; /* the wall times that are read */
    int64_t until;
    struct thread_lane lanes[FINDING_MAX_LANES];
    size_t lane_count;
    struct grid running;
    struct grid waits;
};

/* Zeroed at first, and then given to findings_widen with the invocation's selection. */
struct page_findings {
    struct findings_request request;
    struct selection threads; /* of the last read of some findings' threads */
    bool were_sought;
    struct findings all;
    struct page_finding shown[PAGE_MAX_FINDINGS];
    size_t count;
};

/*
 * Their stacks go in the profile's tree. It leaves the reader's selection as it was, but not its
 * coverage or its choice of events. Recordings without waits have no findings, which is no failure.
 */
int page_findings_read(struct page_findings *findings, struct profile *profile,
                       struct invocation *invocation, struct grid_window window,
                       struct error *error);
void page_findings_release(struct page_findings *findings);
