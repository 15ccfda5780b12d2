/* Writes a tracepoint's fields as JSON. */
#pragma once

#include "client/cli/json_writer.h"
#include "client/read/sample.h"

/* Adds the member "fields". */
void fields_put_json(struct json_writer *json, const struct sample *sample);
