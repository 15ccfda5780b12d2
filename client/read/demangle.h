/* Turns C++ and Rust symbols into names as their authors wrote them, without parameters. */
#pragma once

#include <stdbool.h>

#define DEMANGLED_MAX_SIZE 16384

/* False if the name is not mangled, or would not fit. */
bool demangle(const char *name, char demangled[DEMANGLED_MAX_SIZE]);
