#include "daemon/log.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "daemon/own_work.h"
#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"
#include "lib/base/queue.h"

#define MAX_MESSAGE 2048
#define MAX_FIELDS 12
#define MAX_BACKLOG 1024
#define PATIENCE SECOND

/* A message on its way to the log's thread. */
struct entry {
    struct queue_item item;
    int priority;
    const char *texts[MAX_FIELDS]; /* the message and then its fields, all within `storage` */
    char storage[];
};

static struct {
    struct queue *entries; /* NULL without a thread */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_written;
    uint64_t submitted;
    uint64_t written;
    uint64_t dropped;
    bool is_stalled; /* until it has caught up */
} backlog = {.lock = PTHREAD_MUTEX_INITIALIZER, .has_written = PTHREAD_COND_INITIALIZER};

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

static void write_message(int priority, const char *const *fields, const char *text)
{
    if (!writes_to_journal || write_to_journal(priority, fields, text) < 0)
        write_to_stderr(priority, text);
}

/* Returns how many messages were dropped, once it has caught up. */
static uint64_t count_written(void)
{
    uint64_t dropped = 0;
    pthread_mutex_lock(&backlog.lock);
    if (++backlog.written == backlog.submitted) {
        dropped = backlog.dropped;
        backlog.dropped = 0;
        backlog.is_stalled = false;
    }
    pthread_cond_broadcast(&backlog.has_written);
    pthread_mutex_unlock(&backlog.lock);
    return dropped;
}

static void *write_entries(void *entries)
{
    own_work_begin_thread("perftaped-log");
    for (struct entry *entry; (entry = (struct entry *)queue_pop(entries, TIME_NEVER));) {
        write_message(entry->priority, entry->texts + 1, entry->texts[0]);
        free(entry);
        const uint64_t dropped = count_written();
        if (dropped > 0) {
            char text[80];
            snprintf(text, sizeof text, "the log was stalled, and lacks %" PRIu64 " messages",
                     dropped);
            write_message(LOG_WARNING, NULL, text);
        }
    }
    return NULL;
}

void log_start_thread(void)
{
    struct queue *entries = queue_new(SIZE_MAX);
    if (entries && pthread_create(&backlog.thread, NULL, write_entries, entries) == 0)
        backlog.entries = entries;
    else
        queue_free(entries);
}

void log_stop_thread(void)
{
    if (!backlog.entries)
        return;
    queue_close(backlog.entries);
    pthread_join(backlog.thread, NULL);
    queue_free(backlog.entries);
    backlog.entries = NULL;
}

static struct entry *make_entry(int priority, const char *const *fields, const char *text)
{
    const char *texts[MAX_FIELDS] = {text};
    size_t size = strlen(text) + 1;
    for (size_t i = 1; fields && *fields && i < MAX_FIELDS - 1; i++)
        size += strlen(texts[i] = *fields++) + 1;
    struct entry *entry = calloc(1, sizeof *entry + size);
    if (!entry)
        return NULL;
    entry->priority = priority;
    char *next = entry->storage;
    for (size_t i = 0; texts[i]; i++) {
        entry->texts[i] = next;
        next = stpcpy(next, texts[i]) + 1;
    }
    return entry;
}

static void submit(struct entry *entry)
{
    const struct timespec deadline = clock_deadline(clock_now() + PATIENCE);
    pthread_mutex_lock(&backlog.lock);
    if (backlog.submitted - backlog.written < MAX_BACKLOG) {
        const uint64_t number = ++backlog.submitted;
        queue_push(backlog.entries, &entry->item, 0);
        while (backlog.written < number && !backlog.is_stalled)
            if (pthread_cond_clockwait(&backlog.has_written, &backlog.lock, CLOCK_MONOTONIC,
                                       &deadline) != 0)
                backlog.is_stalled |= backlog.written < number;
    } else {
        backlog.dropped++;
        free(entry);
    }
    pthread_mutex_unlock(&backlog.lock);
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
    struct entry *entry = backlog.entries ? make_entry(priority, fields, text) : NULL;
    if (entry)
        submit(entry);
    else
        write_message(priority, fields, text);
    buffer_free(&escaped);
    errno = saved_errno;
}
