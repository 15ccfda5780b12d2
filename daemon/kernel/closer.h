/*
 * Closing a uprobe, or the last event of a tracepoint, takes the kernel tens of milliseconds. A
 * thousand of them would hold the main loop past the watchdog, so many are closed by a thread.
 */
#pragma once

#include "daemon/kernel/kernel_event.h"

/* Takes the events, which are disabled, but not the array. */
void closer_close(struct kernel_event *const *events, size_t count);
