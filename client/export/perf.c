/* perf.data in file mode: a header, attrs, the records, and then the sections that describe them.
 */
#include "client/cli/text.h"
#include "client/export/export.h"
#include "client/export/perf_records.h"
#include "client/import/perf_abi.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"

enum {
    ROUND_BYTES = 1 << 20,
    ATTR_SIZE = PERF_ATTR_SIZE_VER5, /* perf refuses one that is larger than its own */
    ATTR_ENTRY_SIZE = sizeof(uint64_t) + ATTR_SIZE + PERF_SECTION_SIZE, /* with its one id */
    PAGE_SIZE_CLAIMED = 4096,
};

/* Its id is its index, plus one. */
struct exported_event {
    const struct event *event;
    const struct event_description *description;
};

struct perf_export {
    struct reader *reader;
    FILE *out; /* seekable */
    struct perf_records records;
    ARRAY(struct exported_event) events;
    uint32_t *ids; /* by the reader's index of the event */
    const struct origin *origin;
    int64_t wall_offset;
    uint64_t first_time;
    uint64_t last_time;
    uint32_t cpu_count;
    uint64_t data_size;
};

static void perf_export_release(struct perf_export *export)
{
    perf_records_release(&export->records);
    ARRAY_FREE(&export->events);
    free(export->ids);
}

static int write_round(struct perf_export *export, struct error *error)
{
    struct buffer *records = &export->records.out;
    perf_records_end_round(&export->records);
    if (records->failed)
        return error_no_memory(error);
    if (fwrite(records->data, 1, records->size, export->out) != records->size)
        return error_set_errno(error, errno ? -errno : -EIO, "cannot write the samples");
    export->data_size += records->size;
    buffer_clear(records);
    return 0;
}

/* Tracepoints are numbered anew in each boot, so events are described as this boot had them. */
static void adopt_descriptions(struct perf_export *export, uint32_t boot)
{
    size_t count;
    struct origin *const *origins = reader_origins(export->reader, &count);
    for (struct origin *const *origin = origins; origin < origins + count; origin++) {
        for (size_t i = 0; (*origin)->boot == boot && i < (*origin)->stream->events.count; i++) {
            const struct event_description *description = &(*origin)->stream->events.items[i];
            const uint32_t id = export->ids[(*origin)->events[i]->index];
            if (id && !(description->flags & (EVENT_IS_STAND_IN | EVENT_IS_COUNTER)))
                export->events.items[id - 1].description = description;
        }
    }
}

static int add_sample(void *context, const struct sample *sample, struct error *error)
{
    struct perf_export *export = context;
    const uint32_t id = export->ids[sample->event->index];
    if (!export->origin) {
        export->first_time = sample->time;
        export->wall_offset = sample->segment->wall_offset;
        adopt_descriptions(export, sample->origin->boot);
    }
    const int result = export_require_one_boot(&export->origin, sample, error);
    if (result < 0 || id == 0)
        return result;
    export->last_time = sample->time;
    export->cpu_count = MAX(export->cpu_count, (uint32_t)sample->cpu + 1);
    perf_records_add_sample(&export->records, sample, export->events.items[id - 1].description, id);
    const struct buffer *records = &export->records.out;
    return records->size < ROUND_BYTES && !records->failed ? 0 : write_round(export, error);
}

static void put_attr(struct buffer *out, const struct event_description *event)
{
    /* perf refuses a whole file for one tracepoint whose format it lacks. */
    const bool lacks_format = event->type == PERF_TYPE_TRACEPOINT && !event->tracepoint;
    const struct perf_event_attr attr = {
        .type = lacks_format ? PERF_TYPE_RAW : event->type,
        .size = ATTR_SIZE,
        .config = event->config,
        .sample_period = event->frequency ? event->frequency : event->period,
        .sample_type = perf_sample_type_of(event),
        .read_format = PERF_FORMAT_ID,
        .freq = event->frequency != 0,
        .exclude_user = (event->flags & EVENT_EXCLUDES_USER) != 0,
        .exclude_kernel = (event->flags & EVENT_EXCLUDES_KERNEL) != 0,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC};
    buffer_put(out, &attr, ATTR_SIZE);
}

static void put_string(struct buffer *out, const char *text)
{
    const size_t length = strnlen(text, UINT16_MAX);
    put_u32(out, (uint32_t)(length / 8 * 8 + 8));
    put_padded(out, text, length);
}

static bool has_format(const struct exported_event *event)
{
    return event->description->tracepoint && event->description->format;
}

/* No page of ftrace's is in the file, but perf takes the size of a long from their layout. */
static void put_page_layout(struct buffer *out, uint32_t word_size)
{
    char layout[256];
    const int length = snprintf(layout, sizeof layout,
                                "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
                                "\tfield: local_t commit;\toffset:8;\tsize:%u;\tsigned:1;\n"
                                "\tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n",
                                (unsigned)word_size);
    buffer_put(out, "header_page", sizeof "header_page");
    put_u64(out, (uint64_t)length);
    buffer_put(out, layout, (size_t)length);
    buffer_put(out, "header_event", sizeof "header_event");
    put_u64(out, 0);
}

static void put_tracing_data(struct buffer *out, const struct perf_export *export)
{
    static const char start[] = TRACING_MAGIC "0.6";
    uint32_t count = 0;
    ARRAY_FOR_EACH(event, &export->events)
        count += has_format(event);
    if (count == 0)
        return;
    buffer_put(out, start, sizeof start);
    buffer_put_byte(out, HOST_IS_BIG_ENDIAN);
    buffer_put_byte(out, (uint8_t) export->origin->stream->word_size);
    put_u32(out, PAGE_SIZE_CLAIMED);
    put_page_layout(out, export->origin->stream->word_size);
    put_u32(out, 0); /* ftrace's own events; then systems, which may repeat, of one event each */
    put_u32(out, count);
    ARRAY_FOR_EACH(event, &export->events) {
        if (!has_format(event))
            continue;
        const char *name = event->description->tracepoint, *format = event->description->format;
        buffer_put(out, name, strcspn(name, ":"));
        buffer_put_byte(out, 0);
        put_u32(out, 1);
        put_u64(out, strlen(format));
        buffer_put(out, format, strlen(format));
    }
    put_u32(out, 0); /* no kernel symbols, printk formats or saved command lines */
    put_u32(out, 0);
    put_u64(out, 0);
}

static void put_event_names(struct buffer *out, const struct perf_export *export)
{
    put_u32(out, (uint32_t) export->events.count);
    put_u32(out, ATTR_SIZE);
    for (size_t i = 0; i < export->events.count; i++) {
        put_attr(out, export->events.items[i].description);
        put_u32(out, 1);
        put_string(out, export->events.items[i].event->label);
        put_u64(out, i + 1);
    }
}

static void put_feature(struct buffer *out, const struct perf_export *export, unsigned feature)
{
    const struct stream *stream = export->origin->stream;
    if (feature == FEATURE_TRACING_DATA) {
        put_tracing_data(out, export);
    } else if (feature == FEATURE_HOSTNAME) {
        put_string(out, stream->host_name);
    } else if (feature == FEATURE_OSRELEASE) {
        put_string(out, stream->kernel);
    } else if (feature == FEATURE_ARCH) {
        put_string(out, stream->arch);
    } else if (feature == FEATURE_NRCPUS) {
        for (int i = 0; i < 2; i++)
            put_u32(out, MAX(MAX(export->cpu_count, stream->cpu_count), 1));
    } else if (feature == FEATURE_EVENT_DESC) {
        put_event_names(out, export);
    } else if (feature == FEATURE_CLOCK_DATA) {
        put_u32(out, 1);
        put_u32(out, CLOCK_MONOTONIC);
        put_u64(out, export->first_time + (uint64_t) export->wall_offset);
        put_u64(out, export->first_time);
    }
}

static uint64_t data_offset(const struct perf_export *export)
{
    return PERF_FILE_HEADER_SIZE + export->events.count * ATTR_ENTRY_SIZE;
}

/* Returns a bit for each feature that is present. */
static unsigned long put_features(struct buffer *out, const struct perf_export *export)
{
    CLEANUP(buffer_free) struct buffer contents = {0};
    size_t ends[FEATURE_CLOCK_DATA + 1] = {0};
    unsigned long present = 0;
    for (unsigned feature = 1; feature < COUNT_OF(ends); feature++) {
        put_feature(&contents, export, feature);
        ends[feature] = contents.size;
        present |= (unsigned long)(ends[feature] > ends[feature - 1]) << feature;
    }
    const uint64_t base = data_offset(export) + export->data_size +
                          (uint64_t)__builtin_popcountl(present) * PERF_SECTION_SIZE;
    for (unsigned feature = 1; feature < COUNT_OF(ends); feature++) {
        if (present >> feature & 1) {
            put_u64(out, base + ends[feature - 1]);
            put_u64(out, ends[feature] - ends[feature - 1]);
        }
    }
    buffer_put(out, contents.data, contents.size);
    out->failed |= contents.failed;
    return present;
}

static void put_header(struct buffer *out, const struct perf_export *export, unsigned long features)
{
    const uint64_t count = export->events.count;
    const uint64_t attrs = PERF_FILE_HEADER_SIZE + count * sizeof(uint64_t);
    const uint64_t header[] = {PERF_FILE_MAGIC,
                               PERF_FILE_HEADER_SIZE,
                               ATTR_SIZE + PERF_SECTION_SIZE,
                               attrs,
                               data_offset(export) - attrs,
                               data_offset(export),
                               export->data_size,
                               0,
                               0};
    const unsigned long bitmap[PERF_FEATURE_BITS / 8 / sizeof(long)] = {features};
    buffer_put(out, header, sizeof header);
    buffer_put(out, bitmap, sizeof bitmap);
    for (uint64_t i = 0; i < count; i++)
        put_u64(out, i + 1);
    for (size_t i = 0; i < count; i++) {
        put_attr(out, export->events.items[i].description);
        put_u64(out, PERF_FILE_HEADER_SIZE + i * sizeof(uint64_t));
        put_u64(out, sizeof(uint64_t));
    }
}

static bool has_tracepoint(const struct perf_export *export, const char *name)
{
    ARRAY_FOR_EACH(event, &export->events)
        if (event->description->tracepoint && strcmp(event->description->tracepoint, name) == 0)
            return true;
    return false;
}

static void warn_of_limits(const struct perf_export *export)
{
    if (has_tracepoint(export, "sched:sched_switch") &&
        !(has_tracepoint(export, "sched:sched_wakeup") &&
          has_tracepoint(export, "sched:sched_stat_runtime")))
        text_warn("without sched:sched_wakeup and sched:sched_stat_runtime, 'perf sched latency' "
                  "is silently wrong: use 'perftape sched'");
    ARRAY_FOR_EACH(event, &export->events)
        if (event->description->counted > 0)
            text_warn("the counts that samples of %s hold are not exported", event->event->label);
}

static int choose_events(struct perf_export *export, const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    if (!(export->ids = calloc(count + 1, sizeof *export->ids)))
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        if (!events[i]->is_selected || events[i]->description->flags & EVENT_IS_COUNTER)
            continue;
        if (!ARRAY_PUSH(&export->events,
                        (struct exported_event){events[i], events[i]->description}))
            return -ENOMEM;
        export->ids[events[i]->index] = (uint32_t) export->events.count;
    }
    return 0;
}

static int write_file(struct reader *reader, FILE *out, struct error *error)
{
    CLEANUP(perf_export_release) struct perf_export export = {.reader = reader, .out = out};
    if (choose_events(&export, reader) < 0)
        return error_no_memory(error);
    if (fseeko(out, (off_t)data_offset(&export), SEEK_SET) < 0)
        return error_set_errno(error, -errno, "cannot seek in the output");
    const struct consumer consumer = {READ_ORDERED_BY_BOOT | READ_STACKS, &export,
                                      .sample = add_sample};
    int result = reader_read(reader, &consumer, error);
    if (result < 0)
        return result;
    if (!export.origin || export.events.count == 0)
        return error_set(error, -ENODATA,
                         "no sample is selected, and perf refuses a file without any");
    ARRAY_FOR_EACH(gap, &reader_coverage(reader)->gaps)
        if (gap->note.lost > 0 && gap->note.certainty != GAP_UNKNOWN)
            perf_records_add_loss(&export.records, &gap->note, export.last_time);
    if ((result = write_round(&export, error)) < 0)
        return result;

    CLEANUP(buffer_free) struct buffer features = {0}, header = {0};
    put_header(&header, &export, put_features(&features, &export));
    if (features.failed || header.failed)
        return error_no_memory(error);
    fwrite(features.data, 1, features.size, out);
    if (fseeko(out, 0, SEEK_SET) < 0)
        return error_set_errno(error, -errno, "cannot finish the output");
    fwrite(header.data, 1, header.size, out);
    warn_of_limits(&export);
    return 0;
}

DEFINE_CLEANUP(FILE *, fclose)

/* The header is written last, so standard output and pipes get a copy of a temporary file. */
int export_perf(const struct export_job *job, struct error *error)
{
    if (job->out != stdout && ftello(job->out) == 0)
        return write_file(job->reader, job->out, error);
    CLEANUP(fclose_pointer) FILE *temporary = tmpfile();
    if (!temporary)
        return error_set_errno(error, -errno, "cannot make a temporary file");
    const int result = write_file(job->reader, temporary, error);
    if (result < 0)
        return result;
    char data[65536];
    const bool is_rewound = fseeko(temporary, 0, SEEK_SET) == 0;
    for (size_t size; is_rewound && (size = fread(data, 1, sizeof data, temporary)) > 0;)
        fwrite(data, 1, size, job->out);
    return !is_rewound || ferror(temporary)
               ? error_set(error, -EIO, "cannot use a temporary file: name a file with -o")
               : 0;
}
