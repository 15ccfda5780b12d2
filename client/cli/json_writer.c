#include "client/cli/json_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

#include "client/cli/text.h"
#include "lib/base/escape.h"

#define FLUSH_SIZE (64U << 10)

static void put_literal(struct json_writer *writer, const char *text)
{
    buffer_put(&writer->pending, text, strlen(text));
}

static void flush(struct json_writer *writer)
{
    if (!writer->out || writer->pending.failed || writer->pending.size == 0)
        return;
    fwrite(writer->pending.data, 1, writer->pending.size, writer->out);
    buffer_clear(&writer->pending);
}

static void begin_value(struct json_writer *writer, const char *key)
{
    if (writer->needs_comma)
        buffer_put_byte(&writer->pending, ',');
    if (key) {
        escape_text(&writer->pending, key, ESCAPE_JSON);
        buffer_put_byte(&writer->pending, ':');
    }
}

static void end_value(struct json_writer *writer)
{
    writer->needs_comma = writer->depth > 0;
    if (writer->depth == 0)
        buffer_put_byte(&writer->pending, '\n');
    if (writer->depth == 0 || writer->pending.size >= FLUSH_SIZE)
        flush(writer);
}

static void put_value(struct json_writer *writer, const char *key, const char *text)
{
    begin_value(writer, key);
    put_literal(writer, text);
    end_value(writer);
}

int json_writer_finish(struct json_writer *writer)
{
    flush(writer);
    const bool failed = writer->pending.failed;
    buffer_free(&writer->pending);
    return failed ? -ENOMEM : 0;
}

static void open_container(struct json_writer *writer, const char *key, char bracket)
{
    begin_value(writer, key);
    buffer_put_byte(&writer->pending, (uint8_t)bracket);
    writer->depth++;
    writer->needs_comma = false;
}

static void close_container(struct json_writer *writer, char bracket)
{
    buffer_put_byte(&writer->pending, (uint8_t)bracket);
    writer->depth--;
    end_value(writer);
}

void json_begin_object(struct json_writer *writer, const char *key)
{
    open_container(writer, key, '{');
}

void json_end_object(struct json_writer *writer)
{
    close_container(writer, '}');
}

void json_begin_array(struct json_writer *writer, const char *key)
{
    open_container(writer, key, '[');
}

void json_end_array(struct json_writer *writer)
{
    close_container(writer, ']');
}

void json_put_bytes(struct json_writer *writer, const char *key, struct bytes text)
{
    begin_value(writer, key);
    escape_bytes(&writer->pending, text, ESCAPE_JSON);
    end_value(writer);
}

void json_put_text(struct json_writer *writer, const char *key, const char *text)
{
    if (text)
        json_put_bytes(writer, key, (struct bytes){(const uint8_t *)text, strlen(text)});
    else if (!key)
        json_put_null(writer, NULL);
}

/* A dump is mostly numbers, and printf would be most of its time. */
static inline void put_digits(struct json_writer *writer, uint64_t value, unsigned base)
{
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = "0123456789abcdef"[value % base];
        value /= base;
    } while (value > 0);
    buffer_put(&writer->pending, digits + first, sizeof digits - first);
}

void json_put_unsigned(struct json_writer *writer, const char *key, uint64_t value)
{
    begin_value(writer, key);
    put_digits(writer, value, 10);
    end_value(writer);
}

void json_put_signed(struct json_writer *writer, const char *key, int64_t value)
{
    begin_value(writer, key);
    if (value < 0)
        buffer_put_byte(&writer->pending, '-');
    put_digits(writer, value < 0 ? 0 - (uint64_t)value : (uint64_t)value, 10);
    end_value(writer);
}

void json_put_thousandths(struct json_writer *writer, const char *key, uint64_t value)
{
    begin_value(writer, key);
    buffer_printf(&writer->pending, "%" PRIu64 ".%03" PRIu64, value / 1000, value % 1000);
    end_value(writer);
}

void json_put_address(struct json_writer *writer, const char *key, uint64_t address)
{
    begin_value(writer, key);
    put_literal(writer, "\"0x");
    put_digits(writer, address, 16);
    buffer_put_byte(&writer->pending, '"');
    end_value(writer);
}

void json_put_real(struct json_writer *writer, const char *key, double value)
{
    char text[32] = "null";
    if (isfinite(value))
        snprintf(text, sizeof text, "%.15g", value);
    put_value(writer, key, text);
}

void json_put_bool(struct json_writer *writer, const char *key, bool value)
{
    put_value(writer, key, value ? "true" : "false");
}

void json_put_null(struct json_writer *writer, const char *key)
{
    put_value(writer, key, "null");
}

void json_put_wall(struct json_writer *writer, const char *key, int64_t wall)
{
    json_put_text(writer, key, text_time_iso(wall).text);
}

void json_put_written(struct json_writer *writer, const struct json_writer *other)
{
    begin_value(writer, NULL);
    buffer_put(&writer->pending, other->pending.data, other->pending.size);
    writer->pending.failed |= other->pending.failed;
    end_value(writer);
}
