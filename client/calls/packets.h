/* Lists a segment's Intel PT packets, which takes none of the traced code. */
#pragma once

#include "client/read/reader.h"

/* As text on standard output if `json` is NULL. Built only with libipt. */
int packets_print(const struct segment *segment, struct json_writer *json, struct error *error);
