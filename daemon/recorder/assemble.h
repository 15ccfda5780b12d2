/* Builds a recorder up to the point where all is open and nothing runs, and takes it apart. */
#pragma once

#include "daemon/recorder/recorder_state.h"

/* `recorder` is zeroed. Call assemble_release even if this fails. */
int assemble_recorder(struct recorder_run *recorder, const struct recorder_run_options *options,
                      struct error *error);
/* Its lanes must have ended, or never have started. */
void assemble_release(struct recorder_run *recorder);
