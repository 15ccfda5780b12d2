/* Turns the status of daemons into Prometheus's text format. */
#pragma once

#include <jansson.h>

#include "lib/base/buffer.h"

/*
 * `statuses` is as daemons_status gives it, or NULL if none answered. With `names_daemons`, each
 * series has the label "daemon".
 */
void prometheus_write(struct buffer *out, const json_t *statuses, bool names_daemons);
