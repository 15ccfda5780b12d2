/*
 * Some gaps and marks belong to no stream, such as the time while the daemon was down. Each is
 * stored in a segment of its own, which describes this host and has no events. Any thread may call.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/store/stored_file.h"
#include "lib/format/note.h"

struct host_notes;

/* NULL without memory. It must be configured before it is used. */
struct host_notes *host_notes_new(void);
void host_notes_free(struct host_notes *host);
/* Describes this host again, with the labels of `config`. */
int host_notes_configure(struct host_notes *host, const struct config *config, struct error *error);
/* Appends a segment that begins and ends at `time`, and holds the note. */
int host_notes_append(struct host_notes *host, struct buffer *out, const char *recorder,
                      struct timebase timebase, uint64_t time, const struct note *note);
