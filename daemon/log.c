#include "daemon/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "lib/base/array.h"
#include "lib/base/escape.h"

#define MAX_MESSAGE 2048
#define MAX_FIELDS 12

/* Written once, by log_open. */
static bool writes_to_journal;

void log_open(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return;
    char ours[48];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    writes_to_journal = strcmp(stream, ours) == 0;
}

static struct iovec vector_of(const char *text)
{
    return (struct iovec){(void *)text, strlen(text)};
}

static int write_to_journal(int priority, const char *const *fields, const char *text)
{
    char message[MAX_MESSAGE + 16];
    char level[24];
    snprintf(message, sizeof message, "MESSAGE=%.*s", MAX_MESSAGE, text);
    snprintf(level, sizeof level, "PRIORITY=%d", priority);

    struct iovec entry[MAX_FIELDS] = {vector_of(message), vector_of(level),
                                      vector_of("SYSLOG_IDENTIFIER=perftaped")};
    int count = 3;
    for (; fields && *fields && count < MAX_FIELDS; fields++)
        entry[count++] = vector_of(*fields);
    return sd_journal_sendv(entry, count);
}

/* One write, so that the lines of different threads do not mix. */
static void write_to_stderr(int priority, const char *text)
{
    const struct iovec line[] = {vector_of("perftaped: "),
                                 vector_of(priority == LOG_WARNING ? "warning: " : ""),
                                 vector_of(text), vector_of("\n")};
    while (writev(STDERR_FILENO, line, COUNT_OF(line)) < 0 && errno == EINTR)
        continue;
}

/* Without memory to escape in, the message still has to get out. */
static const char *blank_unprintable(char *text)
{
    for (char *next = text; *next; next++)
        if (*next < ' ' || *next > '~')
            *next = '?';
    return text;
}

void log_message(int priority, const char *const *fields, const char *format, ...)
{
    const int saved_errno = errno;
    char raw[MAX_MESSAGE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);

    struct buffer escaped = {0};
    escape_text(&escaped, raw, ESCAPE_TERMINAL);
    const char *text =
        escaped.failed || !escaped.data ? blank_unprintable(raw) : (const char *)escaped.data;
    if (!writes_to_journal || write_to_journal(priority, fields, text) < 0)
        write_to_stderr(priority, text);
    buffer_free(&escaped);
    errno = saved_errno;
}
