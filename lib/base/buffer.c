#include "lib/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

#include "lib/base/array.h"

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

bool buffer_grow(struct buffer *buffer, size_t extra)
{
    if (!buffer->failed && !array_grow(&buffer->data, &buffer->capacity, buffer->size, extra, 1))
        buffer->failed = true;
    return !buffer->failed;
}

void buffer_put(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0 || !buffer_reserve(buffer, size))
        return;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

void buffer_put_fixed(struct buffer *buffer, uint64_t value, size_t size)
{
    if (!buffer_reserve(buffer, size))
        return;
    for (size_t i = 0; i < size; i++, value >>= 8)
        buffer->data[buffer->size++] = (uint8_t)value;
}

void buffer_put_sized(struct buffer *buffer, const void *data, size_t size)
{
    buffer_put_varint(buffer, size);
    buffer_put(buffer, data, size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !buffer_reserve(buffer, (size_t)length + 1)) {
        buffer->failed = true;
        return;
    }
    va_start(arguments, format);
    vsnprintf((char *)buffer->data + buffer->size, (size_t)length + 1, format, arguments);
    va_end(arguments);
    buffer->size += (size_t)length;
}
