/* Reports the processes that the kernel killed for their memory, and those that crashed. */
#pragma once

#include "client/explain/study.h"

void kills_find(struct study *study);

/*
 * A deadlock is often ended by killing its process, and the killer then wakes its threads. This
 * marks such waits as never having ended. False without memory.
 */
bool kills_mark_waits(struct past *past, struct sites *sites);
