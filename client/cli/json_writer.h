/*
 * Writes JSON as it goes, keeping all 64 bits of integers and escaping bytes that are not UTF-8.
 * `key` names a member of an object; it is NULL in an array and at the top. Each value at the top
 * ends a line. Start from `{.out = stdout}`.
 */
#pragma once

#include <stdio.h>

#include "lib/base/buffer.h"

struct json_writer {
    FILE *out; /* or NULL, to keep everything in `pending` */
    struct buffer pending;
    unsigned depth;
    bool needs_comma;
};

/* Writes what is pending, and frees it. -ENOMEM if anything was left out. */
int json_writer_finish(struct json_writer *writer);

void json_begin_object(struct json_writer *writer, const char *key);
void json_end_object(struct json_writer *writer);
void json_begin_array(struct json_writer *writer, const char *key);
void json_end_array(struct json_writer *writer);

/* With NULL text a member is left out, and an element is null. */
void json_put_text(struct json_writer *writer, const char *key, const char *text);
void json_put_bytes(struct json_writer *writer, const char *key, struct bytes text);
void json_put_unsigned(struct json_writer *writer, const char *key, uint64_t value);
void json_put_signed(struct json_writer *writer, const char *key, int64_t value);
/* The value divided by 1,000, exactly: 12.340 */
void json_put_thousandths(struct json_writer *writer, const char *key, uint64_t value);
/* null unless it is finite. */
void json_put_real(struct json_writer *writer, const char *key, double value);
void json_put_bool(struct json_writer *writer, const char *key, bool value);
void json_put_null(struct json_writer *writer, const char *key);
/* "0x7f3a10" */
void json_put_address(struct json_writer *writer, const char *key, uint64_t address);
/* "2026-03-01T03:12:00.091200400Z" */
void json_put_wall(struct json_writer *writer, const char *key, int64_t wall);

/* Adds what another writer has kept: members or elements, written at a depth of 1. */
void json_put_written(struct json_writer *writer, const struct json_writer *other);
