/* Writes calls as nested slices of their threads, for trace-json. */
#pragma once

#include "client/trace/writer.h"

extern const struct trace_part calls_trace_part;
