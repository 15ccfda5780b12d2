/*
 * In a stack, a runtime's frame is a number that no process can have as an address. Each runtime
 * has a range, and each distinct frame two bytes of it, so that it is found whether or not it is
 * taken for a return address. A recording describes the range as a mapping like any other.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define RUNTIME_RANGE_SIZE (UINT64_C(1) << 48)
#define RUNTIME_FIRST_RANGE 0x4000U
#define RUNTIME_RANGES 256U

static inline uint64_t runtime_range_start(unsigned runtime)
{
    return (RUNTIME_FIRST_RANGE + runtime) * RUNTIME_RANGE_SIZE;
}

static inline uint64_t runtime_address(unsigned runtime, uint64_t number)
{
    return runtime_range_start(runtime) + 2 * number + 1;
}

static inline bool is_runtime_address(uint64_t address)
{
    return address / RUNTIME_RANGE_SIZE - RUNTIME_FIRST_RANGE < RUNTIME_RANGES;
}

static inline uint64_t runtime_address_number(uint64_t address)
{
    return address % RUNTIME_RANGE_SIZE / 2;
}
