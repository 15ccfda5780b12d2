/* Sensors fire a configuration's triggers unasked, on tracepoints, pressure and conditions. */
#pragma once

#include <event2/event.h>

#include "daemon/config/config.h"
#include "daemon/counters/tally.h"

struct sensors;

/* `cause` says what was seen, at the monotonic `time`. */
typedef void sensor_handler(void *context, const struct trigger_config *trigger, const char *cause,
                            uint64_t time);

/* The configuration must outlive them. */
int sensors_new(struct event_base *base, const struct config *config, sensor_handler *handler,
                void *context, struct sensors **sensors, struct error *error);
/* Takes NULL. Not from within the handler. */
void sensors_free(struct sensors *sensors);

/* Tests the conditions that depend on this recorder's counters. */
void sensors_take_reading(struct sensors *sensors, const char *recorder, const struct tally *tally);
