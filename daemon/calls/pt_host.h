/* These find what this host's Intel PT can do, and what a decoder elsewhere must know of it. */
#pragma once

#include "lib/format/stream.h"

/* Adds to the configured terms those that give a trace its times and sync points. */
uint64_t pt_host_complete_config(uint64_t config);

/* Sets the stream's `trace.*` attributes. -ENOMEM is the only failure. */
int pt_host_describe(struct stream *stream, uint64_t config);

/* The timestamp counter. */
uint64_t pt_host_ticks(void);
