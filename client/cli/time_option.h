/* Times as journalctl spells them. One without a zone is local. */
#pragma once

#include "client/command.h"

/* `now` is the wall time in nanoseconds. Not for threads: it may set TZ for a moment. */
int time_option_parse(const char *text, int64_t now, struct time_option *time, struct error *error);
