/*
 * Fetches debug files from the servers in DEBUGINFOD_URLS, through libdebuginfod and its cache. A
 * server can stall for minutes, so all requests of one command share a time limit. The library
 * brings curl and TLS with it, and is loaded only when it is needed.
 */
#pragma once

#include "lib/base/buffer.h"

struct debuginfod;

/* NULL if no server is set, or without memory. `time_limit` is 0 for the default. */
struct debuginfod *debuginfod_new(uint64_t time_limit);
void debuginfod_free(struct debuginfod *servers);

/*
 * The path of the debug file, for the caller to free; or NULL. Progress, and failures other than
 * that no server has the file, are shown on standard error under the name `what`.
 */
char *debuginfod_fetch(struct debuginfod *servers, struct bytes build_id, const char *what);
