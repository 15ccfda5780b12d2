/*
 * Adoption finds out what earlier runs left in a recorder's folder: which files there are, and what
 * time each holds. A damaged file is adopted too. It takes the times that it has lost from its name
 * and its neighbours, so that a request for those times meets it and reports the gap.
 */
#pragma once

#include "daemon/store/stored_file.h"

struct adoption {
    uint64_t next_number;
    uint64_t recorded_until; /* on the last file's clock */
    uint64_t keep_for;       /* as the newest file that knows it says; otherwise the default */
};

/* Appends to `files`, by number, even if it fails. Files that were left open come back unsealed. */
int adoption_read_folder(struct root *root, const char *recorder, stored_file_list *files,
                         struct adoption *found, struct error *error);
