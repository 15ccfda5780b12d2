/* Parses times as journalctl spells them. One without a zone is local. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "lib/base/error.h"

struct time_option {
    bool is_set;
    bool is_relative;        /* to now, as "-5min" is: another host may use its own clock */
    int64_t wall;            /* nanoseconds since 1970, by this host's clock */
    int64_t from_now;        /* if it is relative; negative in the past */
    const char *time_of_day; /* its text, if that names no day */
};

/* `now` is the wall time in nanoseconds. Not for threads: it may set TZ for a moment. */
int time_option_parse(const char *text, int64_t now, struct time_option *time, struct error *error);

/*
 * Chooses the days of times that name none, so that "23:50" to "00:10" is the last such window.
 * The texts that were parsed must still exist. False if `since` is later than `until`.
 */
bool time_option_settle_window(struct time_option *since, struct time_option *until, int64_t now);
