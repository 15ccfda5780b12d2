/*
 * Puts whole files' code and functions into a segment that holds a hardware trace, since only the
 * reader finds out which of them ran.
 */
#pragma once

#include "lib/segment/naming.h"

/* Asks for the module's code, at most once in each segment. */
void traced_code_ask(struct naming *naming, struct module *module, const struct process *process,
                     const struct mapping *mapping);
void traced_code_take_answer(struct naming *naming, const struct symbol_job *job);
