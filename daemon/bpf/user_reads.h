/*
 * Whether a BPF program may read a process's memory from an interrupt. From Linux 5.19 until fixes
 * in 6.1.36 and 6.3.10, that read could wait for a lock which the interrupted code held, and so
 * freeze the host. Vendors copy code between versions, so what is older is not trusted either.
 */
#pragma once

#include "lib/base/error.h"

/* Takes what uname gives. The message of a failure reads well after "because". */
int user_reads_check(const char *release, const char *version, struct error *error);
