/*
 * The daemon's log: lines on stderr, or structured entries once log_open has found that stderr is
 * the journal. Any thread may log, but a write can block, so a draining thread should not. Text
 * is escaped for a terminal and needs no newline.
 */
#pragma once

#include <syslog.h>

/* Call it before there are threads. */
void log_open(void);

/* `fields` is NULL, or "NAME=value" texts for the journal, ended by NULL. */
void log_message(int priority, const char *const *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_error(...) log_message(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_message(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_message(LOG_INFO, NULL, __VA_ARGS__)
