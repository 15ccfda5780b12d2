/* Writes the JSON that the flame page draws. model.js describes its members. */
#pragma once

#include "client/flame/grid.h"

/* The grid is finished. This reads the notes again, and so resets the reader's coverage. */
int page_data_write(const struct grid *grid, bool utc, FILE *out, struct error *error);
