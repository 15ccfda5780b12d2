/*
 * Notes the waits that are still open, since a deadlock gives no sample. It scans the threads at
 * the end of each segment, and now and then in between, so that a crash leaves its notes too.
 *
 * It has a thread of its own, because reading another process's stack can wait for swap. The main
 * thread calls these, and never waits long for it.
 */
#pragma once

#include "daemon/bpf/waits.h"
#include "daemon/events/event_set.h"

struct wait_scanner;

/*
 * It takes over the programs, unless it returns NULL for lack of memory. `cpus` are those that are
 * recorded, or empty for all.
 */
struct wait_scanner *wait_scanner_new(struct waits_programs *programs, struct event_set *events,
                                      uint32_t event, const cpu_list *cpus);
/* Afterwards it uses the event set no more. */
void wait_scanner_free(struct wait_scanner *scanner);

/* Once the lanes have started. It may be called again. */
int wait_scanner_start(struct wait_scanner *scanner);

/* Makes the last scan of a segment. If that takes too long, the segment gets a gap instead. */
void wait_scanner_cut(struct wait_scanner *scanner);
