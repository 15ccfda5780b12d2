/*
 * The daemon as a whole. It builds its parts, runs the main loop, takes signals and reloads, and
 * finishes the recordings at the end.
 */
#pragma once

#include "daemon/service/arguments.h"

/* Each returns the exit status, or a negative errno. */
int daemon_run(const struct arguments *arguments, struct error *error);
int daemon_check(const struct arguments *arguments, struct error *error);
