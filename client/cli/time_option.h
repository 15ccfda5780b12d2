/* Times as journalctl spells them. One without a zone is local. */
#pragma once

#include "client/command.h"

/* `now` is the wall time in nanoseconds. Not for threads: it may set TZ for a moment. */
int time_option_parse(const char *text, int64_t now, struct time_option *time, struct error *error);

/*
 * Chooses the days of times that name none, so that "23:50" to "00:10" is the last such window.
 * The texts that were parsed must still exist. False if `since` is later than `until`.
 */
bool time_option_settle_window(struct time_option *since, struct time_option *until, int64_t now);
