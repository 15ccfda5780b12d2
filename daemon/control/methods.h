/* Serves the methods of the control socket, and decides who may call each. */
#pragma once

#include "daemon/control/server.h"
#include "daemon/control/status.h"

/* Its context is a struct control. */
server_call_handler methods_serve;
