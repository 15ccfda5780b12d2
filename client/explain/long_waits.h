/*
 * Finds the stalls that are one long spell of waiting. Most long waits are idle threads. A wait for
 * a lock, or a stop, never is. A wait for a peer is a stall only if the thread depended on that
 * peer, and the peer was itself out of its routine.
 */
#pragma once

#include "client/explain/study.h"

void long_waits_find(struct study *study, const struct task *task);
