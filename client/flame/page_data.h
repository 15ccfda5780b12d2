/* Writes the JSON that the flame page draws. data.js describes its members. */
#pragma once

#include "client/flame/page_content.h"

/*
 * With --json, lists of numbers are arrays and not packed. This reads the notes again, and so
 * resets the reader's coverage.
 */
int page_data_write(const struct page_content *content, const struct invocation *invocation,
                    FILE *out, struct error *error);
