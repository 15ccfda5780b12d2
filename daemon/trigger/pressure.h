/* Watches a pressure-stall threshold, for a trigger. It belongs to the main thread. */
#pragma once

#include <event2/event.h>

#include "daemon/config/config.h"

struct pressure;

/*
 * The kernel reports at most once in each window. A cgroup that is missing, or is removed later, is
 * waited for. The configuration must outlive the watch.
 */
int pressure_open(struct event_base *base, const struct pressure_config *config,
                  void (*on_stall)(void *context), void *context, struct pressure **pressure,
                  struct error *error);
/* Takes NULL. */
void pressure_close(struct pressure *pressure);
