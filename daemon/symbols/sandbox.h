/* Confines the process that parses users' files. */
#pragma once

/*
 * Gives up all capabilities, limits memory, and refuses every system call but those that compute
 * and use the descriptors that it has or is sent. There is no way back. 0 or a negative errno.
 */
int sandbox_enter(void);
