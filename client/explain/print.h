/* Shows findings to a person. */
#pragma once

#include "client/explain/findings.h"

/* Prints the first `top` findings and any account of wall time. -ENOMEM if some text was lost. */
int findings_print(const struct findings *findings, size_t top, bool names_hosts, bool utc);
/* Prints what is not known. */
void findings_print_unknowns(const struct findings *findings);
