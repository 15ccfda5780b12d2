/* Remembers how often each trigger has fired, and when it last did. A zeroed table is empty. */
#pragma once

#include "daemon/config/config.h"
#include "lib/base/dictionary.h"
#include "lib/protocol/call.h"

struct firing_count {
    uint64_t fired;
    uint64_t suppressed;
    uint64_t last_time; /* that began a cooldown; 0 if none has */
    char last_id[CALL_MAX_NAME + 1];
};

struct firings {
    struct dictionary names;
    ARRAY(struct firing_count) counts; /* by the numbers of their names */
};

void firings_release(struct firings *firings);

/*
 * Valid until the next call; NULL without memory. Any name can be fired, so past a limit those that
 * are not declared share one count.
 */
struct firing_count *firings_of(struct firings *firings, const char *name, bool is_declared);

/* The declared triggers, and then the others that have fired. NULL without memory. */
json_t *firings_status(const struct firings *firings, const struct config *config);
