/* Reports the processes that the kernel killed for their memory, and those that crashed. */
#pragma once

#include "client/explain/study.h"

void kills_find(struct study *study);
