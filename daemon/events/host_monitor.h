/*
 * Keeps a running recorder in step with its host: CPUs that go and come, a cgroup that is made
 * anew, a process that ends, and steps of the wall clock. The main thread owns it.
 */
#pragma once

#include "daemon/recorder/recorder_state.h"

struct follower;

int follower_new(struct recorder_run *recorder, struct follower **follower, struct error *error);
/* Takes NULL. */
void follower_free(struct follower *follower);

/* Tells the ledger of what has gone unsampled up to now. */
void follower_note_gaps(struct follower *follower);
