/* Java, and any other language that runs on the HotSpot JVM. */
#pragma once

#include "lib/runtime/runtime.h"

extern const struct runtime hotspot_runtime;
