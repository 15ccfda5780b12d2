/* The cause of a failure, carried up to the one place that shows it. */
#pragma once

struct error {
    char message[1024];
};

/* Stores the message and returns `code`, a negative errno. `error` may be NULL. */
int error_set(struct error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The same, with ": " and the text of `code` appended. */
int error_set_errno(struct error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts the context and ": " before the message that a lower layer stored. */
int error_prefix(struct error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Returns -ENOMEM. */
int error_no_memory(struct error *error);
