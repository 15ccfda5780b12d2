#include "lib/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 3, 0))) static void compose(struct error *error, const char *cause,
                                                          const char *format, va_list arguments)
{
    if (!error)
        return;
    struct error composed;
    const size_t capacity = sizeof composed.message;
    vsnprintf(composed.message, capacity, format, arguments);
    if (cause) {
        strncat(composed.message, ": ", capacity - 1 - strlen(composed.message));
        const size_t used = strlen(composed.message);
        const size_t length = strnlen(cause, capacity - 1 - used);
        memcpy(composed.message + used, cause, length);
        composed.message[used + length] = '\0';
    }
    *error = composed;
}

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
    return code;
}

int error_set_errno(struct error *error, int code, const char *format, ...)
{
    char text[128];
    va_list arguments;
    va_start(arguments, format);
    compose(error, strerror_r(-code, text, sizeof text), format, arguments);
    va_end(arguments);
    return code;
}

int error_prefix(struct error *error, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(error, error ? error->message : NULL, format, arguments);
    va_end(arguments);
    return code;
}

int error_no_memory(struct error *error)
{
    return error_set(error, -ENOMEM, "out of memory");
}
