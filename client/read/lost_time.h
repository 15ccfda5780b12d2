/*
 * Damage at the start or end of a file, or to all of it, leaves no block that says how much time
 * was lost. For a daemon's files, their names and their neighbours in the folder bound that time.
 */
#pragma once

#include "client/read/catalog.h"

/* Widens the entries' `lost_before` and `lost_after`. They must still be in the order of their
 * files. */
void lost_time_bound(struct segment_catalog *catalog);
