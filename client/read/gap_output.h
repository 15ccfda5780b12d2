/* Writes a window's gaps, as every reading command shows them. */
#pragma once

#include "client/read/reader.h"

void gap_output_print(const struct coverage *coverage, bool utc, FILE *out);
void gap_output_put(const struct coverage *coverage, struct json_writer *writer);
