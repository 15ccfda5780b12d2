/* The kernel's shared library, which no file holds. */
#pragma once

#include <stdint.h>

/*
 * A descriptor of a copy of the one that a process of this kernel has mapped at that address, or
 * -1. Every process of one word size has the same, and only that of our own size is at hand.
 */
int vdso_open(uint64_t address);
