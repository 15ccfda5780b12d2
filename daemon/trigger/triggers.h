/*
 * Fires triggers. It applies their defaults and cooldowns, asks for the pins, and keeps the clients
 * that wait until those are saved. The main thread owns it.
 */
#pragma once

#include "daemon/recorder/recorder_set.h"
#include "daemon/store/request.h"
#include "lib/protocol/call.h"

struct connection;
struct triggers;

/* How a client is answered. */
struct trigger_answers {
    void (*reply)(struct connection *client, json_t *parameters);
    void (*fail)(struct connection *client, int code, const struct error *error);
    request_callback *send_extract; /* its context is the client */
};

/* The context and the set must outlive it. NULL without memory. */
struct triggers *triggers_new(const struct recorder_context *context,
                              const struct recorder_set *recorders, struct trigger_answers answers);
/* Refuses the clients that wait for pins, since the daemon is ending. The pins are still saved. */
void triggers_dismiss_clients(struct triggers *triggers);
/* After request_worker_finish. Takes NULL. */
void triggers_free(struct triggers *triggers);

/* Fires one for a client. Unless it fails, it answers, now or later. */
int triggers_fire(struct triggers *triggers, struct connection *client, const struct call *call,
                  struct error *error);
/* Fires one for a sensor, and logs what becomes of it. */
void triggers_fire_sensed(struct triggers *triggers, const struct trigger_config *trigger,
                          const char *cause, uint64_t time);

/* Answers with the pin, once it has been saved. */
int triggers_fetch_pin(struct triggers *triggers, struct connection *client, const char *id,
                       struct error *error);

/* The protocol's list of TriggerStatus. NULL without memory. */
json_t *triggers_status(const struct triggers *triggers);
