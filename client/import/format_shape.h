/* libtraceevent is not safe on damaged text, so it gets only what is shaped as a kernel writes it.
 */
#pragma once

#include "lib/base/buffer.h"

/* Checks a tracepoint's format file up to its print format. 0, -EINVAL or -ENOMEM. */
int format_shape_check(struct bytes format);
