/*
 * Decides which of a recorder's events are packed in the kernel (daemon/bpf/pack.bpf.c), and why
 * the others go through perf events. The main thread owns it.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/drain/packed_ring.h"
#include "daemon/events/attributes.h"
#include "lib/format/stream.h"

/* Zeroed when empty. It borrows the settings that it was made from. */
struct packing {
    struct packed_events events;
    const struct event_spec *specs[PACK_KINDS]; /* of the kinds that are packed */
    const struct recorder_config *settings;
    struct error refusal; /* why nothing is packed, if something could have been */
};

/*
 * Loads the programs for the events that can be packed, with a ring for each of `cpus`. Samples
 * will have the parts that `needs` asks for. It fails only under `pack = yes`.
 */
int packing_start(struct packing *packing, const struct recorder_config *settings,
                  const struct attribute_needs *needs, const cpu_list *cpus, struct error *error);
void packing_release(struct packing *packing);

/* PACK_KINDS for an event that is not packed. */
enum pack_kind packing_kind_of(const struct packing *packing, const struct event_spec *spec);

/* Says in the stream which way the event goes, if it is a tracepoint that a program packs. */
int packing_describe(const struct packing *packing, const struct event_spec *spec,
                     struct stream *stream);
