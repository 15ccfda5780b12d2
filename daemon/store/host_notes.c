#include "daemon/store/host_notes.h"

#include "lib/base/lock.h"

struct host_notes {
    pthread_mutex_t lock;
    struct stream *stream;
};

DEFINE_CLEANUP(struct stream *, stream_free)

struct host_notes *host_notes_new(void)
{
    struct host_notes *host = calloc(1, sizeof *host);
    if (host)
        pthread_mutex_init(&host->lock, NULL);
    return host;
}

void host_notes_free(struct host_notes *host)
{
    if (host)
        stream_free(host->stream);
    free(host);
}

int host_notes_configure(struct host_notes *host, const struct config *config, struct error *error)
{
    CLEANUP(stream_free_pointer) struct stream *stream = NULL;
    const int result = stream_new_local("", &stream, error);
    if (result < 0)
        return result;
    CLEANUP(buffer_free) struct buffer key = {0};
    ARRAY_FOR_EACH(label, &config->labels) {
        buffer_clear(&key);
        buffer_printf(&key, STREAM_LABEL_PREFIX "%s", label->key);
        if (key.failed || stream_set_attribute(stream, (const char *)key.data, label->value) < 0)
            return error_no_memory(error);
    }
    LOCK_SCOPE(&host->lock);
    stream_free(host->stream);
    host->stream = TAKE_POINTER(stream);
    return 0;
}

int host_notes_append(struct host_notes *host, struct buffer *out, const char *recorder,
                      struct timebase timebase, uint64_t time, const struct note *note)
{
    CLEANUP(note_writer_release) struct note_writer notes = {0};
    CLEANUP(buffer_free) struct buffer payload = {0};
    struct block_summary summary;
    note_writer_add(&notes, note);
    int result = note_writer_finish(&notes, &summary, &payload);

    LOCK_SCOPE(&host->lock);
    host->stream->id++;
    struct stream stream = *host->stream;
    stream.recorder = (char *)recorder;
    stream.boot_id = timebase.boot_id;
    const struct segment_start start = {.time = time, .wall_offset = timebase.wall_offset};
    struct segment_writer segment;
    if (result == 0)
        result = segment_begin(&segment, out, &stream, &start);
    if (result == 0)
        result = segment_append(&segment, out, &summary, buffer_bytes(&payload));
    return result < 0 ? result : segment_end(&segment, out, time);
}
