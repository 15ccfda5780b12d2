/* pprof's profile: samples summed by event, process and stack. */
#include <inttypes.h>
#include <zlib.h>

#include "client/export/export.h"
#include "client/export/pprof.pb-c.h"
#include "client/read/names.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"
#include "lib/base/dictionary.h"

#define MAX_KEY (2 + 2 * SOURCE_MAX_DEPTH) /* that of a location */

enum label {
    LABEL_HOST,
    LABEL_COMM,
    LABEL_PID,
    LABEL_UNIT,
    LABEL_STATE,
    LABEL_WAKER,
    LABEL_COUNT
};

static const char *const label_keys[LABEL_COUNT] = {"host", "comm",  "pid",
                                                    "unit", "state", "waker"};

/* Plain numbers, so that its bytes are a key. */
struct row_key {
    uint32_t event; /* 0 for the time of threads */
    uint32_t stack;
    uint32_t labels[LABEL_COUNT];
};

struct row_sums {
    uint64_t samples;
    uint64_t period;
};

/* A message's id is its key's number, plus one. */
struct profile {
    struct dictionary strings;
    struct dictionary functions; /* name, raw name and file */
    struct dictionary mappings;  /* start, limit, offset, path and build id */
    struct dictionary locations; /* mapping and address; each line's function and number */
    struct dictionary stacks;    /* locations; a stack's memo is its id */
    struct dictionary rows;
    struct map has_lines; /* the ids of such mappings */
    ARRAY(struct row_sums) sums;
    struct buffer scratch;
    struct buffer frames;
    bool failed;
};

/* Takes messages one at a time: to protobuf, several profiles in a row are one. */
struct sink {
    ProtobufCBuffer base;
    z_stream gzip;
    FILE *out;
};

static void profile_release(struct profile *profile)
{
    struct dictionary *const all[] = {&profile->strings,   &profile->functions, &profile->mappings,
                                      &profile->locations, &profile->stacks,    &profile->rows};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        dictionary_free(all[i]);
    map_free(&profile->has_lines);
    ARRAY_FREE(&profile->sums);
    buffer_free(&profile->scratch);
    buffer_free(&profile->frames);
}

static uint32_t id_of(struct profile *profile, struct dictionary *table, const void *key,
                      size_t size)
{
    const uint32_t number = dictionary_add(table, size ? key : "", size);
    profile->failed |= number == MAP_MISSING;
    return number + 1;
}

static uint32_t take_scratch(struct profile *profile)
{
    profile->failed |= profile->scratch.failed;
    const uint32_t id =
        id_of(profile, &profile->strings, profile->scratch.data, profile->scratch.size);
    buffer_clear(&profile->scratch);
    return id - 1;
}

static uint32_t string_of(struct profile *profile, const char *text)
{
    escape_text(&profile->scratch, text ? text : "", ESCAPE_UTF8);
    return take_scratch(profile);
}

static uint64_t function_of(struct profile *profile, const struct function *function,
                            const char *raw_name, const char *file)
{
    export_put_function(&profile->scratch, function, ESCAPE_UTF8);
    const uint64_t name = take_scratch(profile);
    const uint64_t key[] = {name, raw_name ? string_of(profile, raw_name) : name,
                            string_of(profile, file)};
    return id_of(profile, &profile->functions, key, sizeof key);
}

/* Addresses are offsets in their file, so the same code is one location in every process. */
static uint64_t location_of(struct profile *profile, const struct frame *frame)
{
    uint64_t location[MAX_KEY] = {0, frame->address};
    size_t count = 2;
    for (size_t level = 0; level <= frame_inlined_count(frame); level++) {
        const struct code_line line =
            frame->lines ? frame->lines->items[level] : (struct code_line){0};
        location[count++] = function_of(profile, frame_function(frame, level),
                                        line.inlined ? line.raw_name : frame->raw_name, line.file);
        location[count++] = line.number;
    }
    if (frame->function->dso && frame->mapping && frame->module) {
        char build_id[BUILD_ID_TEXT_SIZE];
        names_format_build_id(frame->module->build_id, build_id);
        const uint64_t offset = frame->mapping->offset;
        const uint64_t mapping[] = {offset, offset + MIN(frame->mapping->size, UINT64_MAX - offset),
                                    offset, string_of(profile, frame->function->dso),
                                    string_of(profile, build_id)};
        location[0] = id_of(profile, &profile->mappings, mapping, sizeof mapping);
        location[1] = frame->offset;
        profile->failed |= frame->lines && !map_put(&profile->has_lines, location[0], 0, 0);
    }
    return id_of(profile, &profile->locations, location, count * sizeof *location);
}

static uint32_t stack_of(struct profile *profile, const struct time_part *part)
{
    static const struct function unknown;
    struct call_stack *stack = part->sample->stack;
    if (stack && stack->memo)
        return stack->memo;
    /* pprof leaves a sample without any location out of its reports. */
    const bool has_frames = stack && stack->depth > 0;
    buffer_clear(&profile->frames);
    for (uint32_t i = export_hidden_depth(part); i < (has_frames ? stack->depth : 1); i++) {
        const uint64_t location = location_of(
            profile, has_frames ? &stack->frames[i] : &(struct frame){.function = &unknown});
        buffer_put(&profile->frames, &location, sizeof location);
    }
    profile->failed |= profile->frames.failed;
    const uint32_t id =
        id_of(profile, &profile->stacks, profile->frames.data, profile->frames.size);
    if (stack)
        stack->memo = id;
    return id;
}

static int add_part(void *context, const struct time_part *part, struct error *error)
{
    struct profile *profile = context;
    const struct sample *sample = part->sample;
    struct row_key key = {part->state ? 0 : sample->event->index,
                          stack_of(profile, part),
                          {[LABEL_HOST] = string_of(profile, sample->origin->host_name),
                           [LABEL_COMM] = string_of(profile, sample->comm),
                           [LABEL_UNIT] = string_of(profile, sample->process->unit),
                           [LABEL_STATE] = string_of(profile, part->state),
                           [LABEL_WAKER] = string_of(profile, part->waker)}};
    if (sample->pid != NO_PID)
        buffer_printf(&profile->scratch, "%" PRId32, sample->pid);
    key.labels[LABEL_PID] = take_scratch(profile);
    const uint32_t id = id_of(profile, &profile->rows, &key, sizeof key);
    if (profile->failed ||
        (id > profile->sums.count && !ARRAY_PUSH(&profile->sums, (struct row_sums){0})))
        return error_no_memory(error);
    profile->sums.items[id - 1].samples++;
    profile->sums.items[id - 1].period += part->weight;
    return 0;
}

static void compress_bytes(struct sink *sink, const uint8_t *data, size_t size, int flush)
{
    sink->gzip.next_in = (Bytef *)data;
    sink->gzip.avail_in = (uInt)size;
    do {
        uint8_t out[16384];
        sink->gzip.next_out = out;
        sink->gzip.avail_out = sizeof out;
        deflate(&sink->gzip, flush);
        fwrite(out, 1, sizeof out - sink->gzip.avail_out, sink->out);
    } while (sink->gzip.avail_out == 0);
}

static void append(ProtobufCBuffer *base, size_t size, const uint8_t *data)
{
    compress_bytes((struct sink *)base, data, size, Z_NO_FLUSH);
}

/* Writes a profile that holds one item of a repeated member. */
#define WRITE_ITEM(sink, member, item)                                                             \
    do {                                                                                           \
        Pprof__Profile part = PPROF__PROFILE__INIT;                                                \
        __typeof__(*part.member) only = (item);                                                    \
        part.n_##member = 1;                                                                       \
        part.member = &only;                                                                       \
        pprof__profile__pack_to_buffer(&part, &(sink)->base);                                      \
    } while (0)

static void load_key(const struct dictionary *table, size_t number, void *key)
{
    const struct bytes *stored = dictionary_at(table, (uint32_t)number);
    memcpy(key, stored->data, stored->size);
}

static void write_code(const struct profile *profile, struct sink *sink)
{
    uint64_t key[MAX_KEY];
    for (size_t i = 0; i < profile->mappings.entries.count; i++) {
        load_key(&profile->mappings, i, key);
        const bool has_lines = map_get(&profile->has_lines, i + 1, 0) != MAP_MISSING;
        Pprof__Mapping mapping = {PROTOBUF_C_MESSAGE_INIT(&pprof__mapping__descriptor),
                                  i + 1,
                                  key[0],
                                  key[1],
                                  key[2],
                                  (int64_t)key[3],
                                  (int64_t)key[4],
                                  true,
                                  has_lines,
                                  has_lines,
                                  has_lines};
        WRITE_ITEM(sink, mapping, &mapping);
    }
    for (size_t i = 0; i < profile->locations.entries.count; i++) {
        load_key(&profile->locations, i, key);
        const size_t count =
            dictionary_at(&profile->locations, (uint32_t)i)->size / sizeof *key / 2 - 1;
        Pprof__Line lines[SOURCE_MAX_DEPTH], *pointers[SOURCE_MAX_DEPTH];
        for (size_t level = 0; level < count; level++) {
            lines[level] = (Pprof__Line){PROTOBUF_C_MESSAGE_INIT(&pprof__line__descriptor),
                                         key[2 + 2 * level], (int64_t)key[3 + 2 * level]};
            pointers[level] = &lines[level];
        }
        Pprof__Location location = {PROTOBUF_C_MESSAGE_INIT(&pprof__location__descriptor),
                                    i + 1,
                                    key[0],
                                    key[1],
                                    count,
                                    pointers};
        WRITE_ITEM(sink, location, &location);
    }
    for (size_t i = 0; i < profile->functions.entries.count; i++) {
        load_key(&profile->functions, i, key);
        Pprof__Function function = {PROTOBUF_C_MESSAGE_INIT(&pprof__function__descriptor), i + 1,
                                    (int64_t)key[0], (int64_t)key[1], (int64_t)key[2]};
        WRITE_ITEM(sink, function, &function);
    }
}

static uint32_t write_type(struct profile *profile, struct sink *sink, const char *label,
                           const char *suffix, const char *unit)
{
    Pprof__ValueType type = PPROF__VALUE_TYPE__INIT;
    escape_text(&profile->scratch, label, ESCAPE_UTF8);
    buffer_printf(&profile->scratch, "%s", suffix);
    type.type = take_scratch(profile);
    type.unit = string_of(profile, unit);
    WRITE_ITEM(sink, sample_type, &type);
    return (uint32_t)type.type;
}

/* Each event has two values, its samples and their periods. Returns how many values there are. */
static size_t write_types(struct profile *profile, struct sink *sink, const struct export_job *job,
                          size_t *columns, Pprof__Profile *rest)
{
    if (export_is_of_waits(job)) {
        const char *name = job->wall ? "wall" : "off-cpu";
        write_type(profile, sink, name, "_samples", "count");
        rest->default_sample_type = write_type(profile, sink, name, "", "nanoseconds");
        return 2;
    }
    size_t count, width = 0;
    struct event *const *events = reader_events(job->reader, &count);
    for (size_t i = 0; i < count; i++) {
        const struct event *event = events[i];
        if (event->samples == 0)
            continue;
        write_type(profile, sink, event->label, "_samples", "count");
        const bool is_time =
            event_is_clock(event->description) || event_is_waits(event->description);
        const uint32_t name =
            write_type(profile, sink, event->label, "", is_time ? "nanoseconds" : "count");
        if (width == 0)
            rest->default_sample_type = name;
        columns[event->index] = width;
        width += 2;
    }
    if (width == 0)
        write_type(profile, sink, "samples", "", "count");
    return width;
}

static void write_rows(struct profile *profile, struct sink *sink, const size_t *columns,
                       int64_t *values, size_t width)
{
    for (size_t i = 0; i < profile->sums.count && !profile->failed; i++) {
        struct row_key key;
        load_key(&profile->rows, i, &key);
        Pprof__Sample sample = PPROF__SAMPLE__INIT;
        Pprof__Label labels[LABEL_COUNT], *present[LABEL_COUNT];
        for (size_t label = 0; label < LABEL_COUNT; label++) {
            labels[label] =
                (Pprof__Label){PROTOBUF_C_MESSAGE_INIT(&pprof__label__descriptor),
                               string_of(profile, label_keys[label]), key.labels[label]};
            if (key.labels[label])
                present[sample.n_label++] = &labels[label];
        }
        const struct bytes *stack = dictionary_at(&profile->stacks, key.stack - 1);
        buffer_clear(&profile->frames);
        buffer_put(&profile->frames, stack->data, stack->size); /* which aligns it */
        sample.label = present;
        sample.location_id = (void *)profile->frames.data;
        sample.n_location_id = profile->frames.size / sizeof *sample.location_id;
        sample.value = memset(values, 0, width * sizeof *values);
        sample.n_value = width;
        values[columns[key.event]] = (int64_t)profile->sums.items[i].samples;
        values[columns[key.event] + 1] = (int64_t)profile->sums.items[i].period;
        WRITE_ITEM(sink, sample, &sample);
    }
}

int export_pprof(const struct export_job *job, struct error *error)
{
    enum {
        GZIP_WINDOW_BITS = 16 + MAX_WBITS,
        MEMORY_LEVEL = 8
    };
    CLEANUP(profile_release) struct profile profile = {0};
    string_of(&profile, ""); /* The table must begin with it. */
    const int result = export_read(job, add_part, &profile, error);
    if (result < 0)
        return result;

    size_t count;
    reader_events(job->reader, &count);
    CLEANUP(free_pointer) size_t *columns = calloc(count + 1, sizeof *columns);
    CLEANUP(free_pointer) int64_t *values = calloc(count + 1, 2 * sizeof *values);
    struct sink sink = {{append}, .out = job->out};
    if (!columns || !values ||
        deflateInit2(&sink.gzip, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW_BITS, MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_no_memory(error);
    Pprof__Profile rest = PPROF__PROFILE__INIT;
    write_rows(&profile, &sink, columns, values, write_types(&profile, &sink, job, columns, &rest));
    write_code(&profile, &sink);
    const struct coverage *coverage = reader_coverage(job->reader);
    if (coverage->gaps.count > 0)
        WRITE_ITEM(&sink, comment,
                   string_of(&profile, "Samples are missing: 'perftape info' lists the gaps."));
    ARRAY_FOR_EACH(string, &profile.strings.entries)
        WRITE_ITEM(&sink, string_table, (char *)(*string)->data);
    rest.time_nanos = coverage->wall_from;
    if (!coverage->has_made_up_times)
        rest.duration_nanos =
            (int64_t)((uint64_t)coverage->wall_until - (uint64_t)coverage->wall_from);
    pprof__profile__pack_to_buffer(&rest, &sink.base);
    compress_bytes(&sink, NULL, 0, Z_FINISH);
    deflateEnd(&sink.gzip);
    return profile.failed ? error_no_memory(error) : 0;
}
