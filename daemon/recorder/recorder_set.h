/*
 * The recorder set holds the configured recorders, and takes them from one configuration to the
 * next. A change is first prepared, which starts the new runs beside the old ones, and is then
 * committed or abandoned as a whole. The main thread owns it.
 */
#pragma once

#include "daemon/recorder/recorder.h"

struct recorder_set;
typedef ARRAY(struct recorder *) recorder_list;

/* The context must outlive it. NULL without memory. */
struct recorder_set *recorder_set_new(const struct recorder_context *context);
/* Takes NULL. */
void recorder_set_free(struct recorder_set *set);

/* They are in the configuration's order. */
const recorder_list *recorder_set_all(const struct recorder_set *set);
/* The error lists the names that there are. */
int recorder_set_require(const struct recorder_set *set, const char *name,
                         struct recorder **recorder, struct error *error);

/* Sets `changes` to the reply to Reload. Commit or abandon afterwards; after a failure, abandon. */
int recorder_set_prepare(struct recorder_set *set, const struct config *config, json_t **changes,
                         struct error *error);
void recorder_set_commit(struct recorder_set *set);
void recorder_set_abandon(struct recorder_set *set);
