/* The slots of the configured recorders, and how they go from one configuration to the next. */
#pragma once

#include "daemon/control/slot.h"

/* A zeroed roster is empty. */
struct roster {
    ARRAY(struct slot *) slots; /* in the configuration's order */
};

enum change_kind {
    CHANGE_KEPT,
    CHANGE_RESTARTED,
    CHANGE_STARTED,
    CHANGE_STOPPED,
};

/* A change that is under way. Zeroed at first. */
struct roster_change {
    const struct config *config;
    struct roster next;
    ARRAY(enum change_kind) kinds; /* of each slot in `next` */
};

void roster_release(struct roster *roster);

/* NULL if there is none. */
struct slot *roster_find(const struct roster *roster, const char *name);
/* The same, with an error that lists the names. */
int roster_require(const struct roster *roster, const char *name, struct slot **slot,
                   struct error *error);

/*
 * Starts the streams that `config` needs, beside those of the context's configuration. Follow it
 * with a commit, or, also after a failure, with roster_abandon.
 */
int roster_prepare(const struct roster *roster, const struct slot_context *context,
                   const struct config *config, struct roster_change *change, struct error *error);
void roster_commit(struct roster *roster, struct roster_change *change);
void roster_abandon(const struct roster *roster, struct roster_change *change);

/* Before the commit: the reply to Reload. NULL without memory. */
json_t *roster_describe_change(const struct roster *roster, const struct roster_change *change);
