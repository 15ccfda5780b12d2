/*
 * Finds the stalls in a reader's window, and ranks them. It prints nothing. The reader's --pid,
 * --comm, --unit and --where choose the victims; culprits are sought among all threads.
 */
#pragma once

#include "client/explain/finding.h"
#include "client/read/reader.h"
#include "lib/base/clock.h"

#define FINDINGS_SHORTEST (200 * MILLISECOND)

/* Zeroed, it asks for the reader's whole window. */
struct findings_request {
    /* Wall times. What the reader holds outside them only shows what is usual. */
    int64_t since;
    int64_t until;
    uint64_t last;     /* in place of those: this much before the end of each host's recording */
    uint64_t shortest; /* stall that is reported; 0 for FINDINGS_SHORTEST */
};

/*
 * Call it before a reader is opened with the selection. It moves the selection's window into the
 * request, and widens the selection so that the reader also holds what is usual around that window.
 */
void findings_widen(struct selection *selection, bool is_fetched, struct findings_request *request);

/* The wall time of the selected threads, summed. */
struct account {
    uint64_t threads;
    uint64_t wall;
    uint64_t durations[CAUSE_COUNT];
    struct place places[CAUSE_COUNT]; /* where most of each was spent */
};

struct findings {
    ARRAY(struct finding) ranked; /* the most serious first */
    ARRAY(const char *) unknowns; /* sentences on what could not be known; lasting */
    int64_t wall_from;            /* the part of the window that was recorded; both 0 if none was */
    int64_t wall_until;
    struct call_tree tree;
    bool has_account; /* the reader selects some threads */
    struct account account;
};

/*
 * Reads the reader once, and leaves its coverage as that read made it. Fails with -ENODATA if the
 * recordings have neither waits nor switches. `findings` starts zeroed, is valid while the reader
 * is, and must be released whatever the result.
 */
int findings_read(struct reader *reader, const struct findings_request *request,
                  struct findings *findings, struct error *error);
void findings_release(struct findings *findings);

/* Adds the members "findings", with at most `top` of them, "not_known" and any "account". */
void findings_put_json(const struct findings *findings, size_t top, struct json_writer *json);
