/* The symbolizer's child, which answers jobs inside the sandbox. */
#pragma once

#define CHILD_ARGUMENT "--parse-symbols"
#define CHILD_SOCKET 0

/* Exits when the socket is closed. */
_Noreturn void child_run(void);
