/* Sends one extract to one client, on a thread of its own: the disk or the client may be slow. */
#pragma once

#include <event2/event.h>

#include "daemon/store/request.h"

#define TRANSFER_STALL_SECONDS 60

struct transfer;

/*
 * Sends `reply` and then the extract, and makes `done` active. Unless it fails, it takes the
 * extract. The rest and the socket, which must not block, are borrowed until transfer_free.
 */
int transfer_start(int socket, struct bytes reply, struct extract *extract, struct event *done,
                   struct transfer **transfer, struct error *error);

/* Breaks it off if it has not ended. Takes NULL. */
void transfer_free(struct transfer *transfer);
