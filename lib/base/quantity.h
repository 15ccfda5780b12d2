/* Sizes, durations and counts as people write them. */
#pragma once

#include <stdint.h>

#include "lib/base/error.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* "64M", "1.5 GiB", "4096": units are powers of 1024, in either case. */
int quantity_parse_size(const char *text, uint64_t *bytes, struct error *error);
/* "10ms", "1h 30min", "7d". Only zero may go without a unit. */
int quantity_parse_duration(const char *text, uint64_t *nanoseconds, struct error *error);
/* "200k", "1.5M", "99": units are powers of 1000. */
int quantity_parse_count(const char *text, uint64_t *count, struct error *error);

/* Returned by value, for use as an argument: printf("%s", quantity_size(n).text). */
struct quantity {
    char text[32];
};

struct quantity quantity_size(uint64_t bytes);           /* "1.50 MiB" */
struct quantity quantity_duration(uint64_t nanoseconds); /* "12.3 ms", "2.50 h" */
struct quantity quantity_count(uint64_t count);          /* "1,234,567" */
