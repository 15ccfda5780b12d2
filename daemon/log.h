/*
 * The daemon's log: lines on stderr, or structured entries once log_open has found that stderr is
 * the journal. Text is escaped for a terminal and needs no newline. Any thread may log, but it
 * waits for the write, so a draining thread should not.
 */
#pragma once

#include <syslog.h>

/* Call it before there are threads. */
void log_open(void);

/*
 * A stalled disk stalls the journal too. Between these two calls a thread does the writing, and
 * callers wait for it only while it keeps up. Make both when there are no other threads.
 */
void log_start_thread(void);
void log_stop_thread(void);

/* `fields` is NULL, or "NAME=value" texts for the journal, ended by NULL. */
void log_message(int priority, const char *const *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define log_error(...) log_message(LOG_ERR, NULL, __VA_ARGS__)
#define log_warning(...) log_message(LOG_WARNING, NULL, __VA_ARGS__)
#define log_info(...) log_message(LOG_INFO, NULL, __VA_ARGS__)
