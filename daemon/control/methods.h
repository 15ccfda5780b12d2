/* The methods of the control socket, and who may call each. */
#pragma once

#include "daemon/control/server.h"

/* Its context is the daemon. */
server_call_handler methods_serve;
