#include "client/import/describe.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "lib/base/cleanup.h"
#include "lib/format/tracepoint.h"

static const char *const hardware_names[] = {"cycles",
                                             "instructions",
                                             "cache-references",
                                             "cache-misses",
                                             "branches",
                                             "branch-misses",
                                             "bus-cycles",
                                             "stalled-cycles-frontend",
                                             "stalled-cycles-backend",
                                             "ref-cycles"};
static const char *const software_names[] = {
    "cpu-clock",        "task-clock",   "page-faults",  "context-switches",
    "cpu-migrations",   "minor-faults", "major-faults", "alignment-faults",
    "emulation-faults", "dummy",        "bpf-output",   "cgroup-switches"};
static const char *const trace_kinds[] = {"unknown", "intel_pt",    "intel_bts", "cs_etm",
                                          "arm_spe", "s390_cpumsf", "hisi_ptt"};

/* Terms that say how to sample an event, not which event it is. */
static const char *const sampling_terms[] = {
    "period",  "freq",       "time",      "call-graph",   "stack-size", "max-stack",
    "inherit", "no-inherit", "overwrite", "no-overwrite", "branch_type"};

static bool is_sampling_term(const char *term)
{
    const size_t length = strcspn(term, "=,/");
    for (size_t i = 0; i < COUNT_OF(sampling_terms); i++)
        if (strlen(sampling_terms[i]) == length && memcmp(sampling_terms[i], term, length) == 0)
            return true;
    return false;
}

static int length_without_modifiers(const char *text, size_t length)
{
    const char *colon = memrchr(text, ':', length);
    const bool has_modifiers =
        colon && colon > text && colon + 1 + strspn(colon + 1, "ukhIGHpPSDWeb") == text + length;
    return (int)(has_modifiers ? (size_t)(colon - text) : length);
}

/* "cycles:pp" and "cycles/period=9/" are "cycles"; "cpu/event=0x3c,period=9/u" keeps its event. */
static void put_plain_name(struct buffer *name, const char *spelling)
{
    const char *open = strchr(spelling, '/'), *close = strrchr(spelling, '/');
    const size_t length = open == close ? strlen(spelling) : (size_t)(open - spelling);
    buffer_printf(name, "%.*s", length_without_modifiers(spelling, length), spelling);
    char separator = '/';
    for (const char *term = open; term < close; term += 1 + strcspn(term + 1, ",/")) {
        const size_t size = strcspn(term + 1, ",/");
        if (size == 0 || is_sampling_term(term + 1))
            continue;
        buffer_printf(name, "%c%.*s", separator, length_without_modifiers(term + 1, size),
                      term + 1);
        separator = ',';
    }
    if (separator == ',')
        buffer_printf(name, "/");
}

static void put_name(struct buffer *name, const struct perf_attr *attr, const char *tracepoint)
{
    const uint32_t generic = (uint32_t)attr->config; /* a hybrid CPU's kind is above it */
    if (attr->name && strcmp(attr->name, "unknown tracepoint") != 0)
        put_plain_name(name, attr->name);
    else if (tracepoint)
        buffer_printf(name, "%s", tracepoint);
    else if (attr->type == PERF_TYPE_HARDWARE && generic < COUNT_OF(hardware_names))
        buffer_printf(name, "%s", hardware_names[generic]);
    else if (attr->type == PERF_TYPE_SOFTWARE && attr->config < COUNT_OF(software_names))
        buffer_printf(name, "%s", software_names[attr->config]);
    else if (attr->type == PERF_TYPE_TRACEPOINT)
        buffer_printf(name, "tracepoint-%" PRIu64, attr->config);
    else if (attr->type == PERF_TYPE_RAW)
        buffer_printf(name, "r%" PRIx64, attr->config);
    else
        buffer_printf(name, "pmu%" PRIu32 "/config=0x%" PRIx64 "/", attr->type, attr->config);
}

/* Events that would share a name keep their spelling, and are numbered if even that is shared. */
static int separate_names(struct stream *stream)
{
    CLEANUP(dictionary_free) struct dictionary plain = {0}, taken = {0};
    CLEANUP(free_pointer) uint32_t *uses = calloc(stream->events.count + 1, sizeof *uses);
    ARRAY_FOR_EACH(event, &stream->events) {
        const uint32_t number = dictionary_add(&plain, event->name, strlen(event->name));
        if (!uses || number == MAP_MISSING)
            return -ENOMEM;
        uses[number]++;
    }
    ARRAY_FOR_EACH(event, &stream->events) {
        const bool is_shared = uses[dictionary_find(&plain, event->name, strlen(event->name))] > 1;
        struct buffer name = {0};
        buffer_printf(&name, "%s", is_shared && event->spelling ? event->spelling : event->name);
        if (!name.failed && dictionary_find(&taken, name.data, name.size) != MAP_MISSING)
            buffer_printf(&name, "#%td", event - stream->events.items + 1);
        free(event->name);
        event->name = (char *)name.data;
        if (name.failed || dictionary_add(&taken, name.data, name.size) == MAP_MISSING)
            return -ENOMEM;
    }
    return 0;
}

static uint32_t flags_of(const struct perf_attr *attr)
{
    const uint64_t type = attr->sample_type;
    return (type & PERF_SAMPLE_TID ? EVENT_HAS_TID | EVENT_HAS_PID : 0) |
           (type & PERF_SAMPLE_IP ? EVENT_HAS_IP : 0) |
           (type & PERF_SAMPLE_CALLCHAIN ? EVENT_HAS_IP | EVENT_HAS_STACK : 0) |
           (type & PERF_SAMPLE_ADDR ? EVENT_HAS_ADDRESS : 0) |
           (type & (PERF_SAMPLE_PERIOD | PERF_SAMPLE_READ) ? EVENT_HAS_PERIOD : 0) |
           (attr_has(attr, ATTR_EXCLUDE_USER) ? EVENT_EXCLUDES_USER : 0) |
           (attr_has(attr, ATTR_EXCLUDE_KERNEL) ? EVENT_EXCLUDES_KERNEL : 0);
}

/* A payload whose format is missing or unusable is kept whole, as the field "raw". */
static int describe_payload(struct event_description *event, const struct perf_header *header,
                            const struct stream *stream)
{
    const bool has_payload = event->sample_type & PERF_SAMPLE_RAW;
    ARRAY_FOR_EACH(format, &header->formats) {
        if (event->type != PERF_TYPE_TRACEPOINT || format->id != event->config)
            continue;
        const struct tracepoint_file file = {format->system, format->text, stream->word_size,
                                             stream->big_endian, NULL};
        const int result = tracepoint_describe(event, &file, NULL);
        if (result == -ENOMEM || (result == 0 && has_payload))
            return result;
        ARRAY_FOR_EACH(field, &event->fields)
            free(field->name);
        event->fields.count = event->value_count = 0;
        break;
    }
    char name[] = "raw";
    const struct field whole = {name, FIELD_UNSIGNED, FIELD_TAIL, .element_size = 1};
    return has_payload ? event_add_field(event, &whole, NULL) : 0;
}

static int describe_event(struct stream *stream, const struct perf_header *header,
                          const struct perf_attr *attr)
{
    struct event_description *event = stream_add_event(stream);
    if (!event)
        return -ENOMEM;
    const bool is_frequency = attr_has(attr, ATTR_FREQ);
    *event = (struct event_description){
        .flags = flags_of(attr) | (perf_header_unwinder(header, attr)
                                       ? EVENT_HAS_IP | EVENT_HAS_STACK | EVENT_IS_UNWOUND
                                       : 0),
        .type = attr->type,
        .config = attr->config,
        .sample_type = attr->sample_type,
        .period = is_frequency ? 1 : MAX(attr->period, 1),
        .frequency = is_frequency ? attr->period : 0,
        .time_resolution = !!(attr->sample_type & PERF_SAMPLE_TIME)};
    const int result = describe_payload(event, header, stream);
    if (result < 0)
        return result;
    struct buffer name = {0};
    put_name(&name, attr, event->tracepoint);
    event->name = (char *)name.data;
    return name.failed || (attr->name && !(event->spelling = strdup(attr->name))) ? -ENOMEM : 0;
}

/* The reference is the first timed event with samples; one that is no tracepoint is preferred. */
static void choose_reference(const struct description *description, const struct prescan *prescan)
{
    struct event_description *chosen = NULL;
    for (size_t i = 0; i < prescan->attrs.count; i++) {
        if (prescan->attrs.items[i].samples == 0)
            continue;
        struct event_description *event =
            &description->stream->events.items[description->events[i]];
        if (event->time_resolution && (!chosen || (chosen->tracepoint && !event->tracepoint)))
            chosen = event;
    }
    if (chosen)
        chosen->flags |= EVENT_IS_REFERENCE;
}

static int describe_events(struct description *description, const struct prescan *prescan)
{
    const struct perf_header *header = &prescan->header;
    struct stream *stream = description->stream;
    size_t counted_end = 0;
    for (size_t i = 0; i < header->attrs.count; i++) {
        const struct perf_attr *attr = &header->attrs.items[i];
        const struct attr_prescan *seen = &prescan->attrs.items[i];
        const bool is_counted = i < counted_end;
        description->events[i] = NO_EVENT;
        if (attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_DUMMY &&
            !seen->samples && !is_counted && header->attrs.count > 1)
            continue;
        description->events[i] = (int32_t)stream->events.count;
        const int result = describe_event(stream, header, attr);
        if (result < 0)
            return result;
        struct event_description *event = &stream->events.items[description->events[i]];
        if (is_counted && !seen->samples)
            event->flags |= EVENT_IS_COUNTER;
        event->counted = seen->counted;
        event->first_counted = seen->counted ? (uint32_t)description->events[i] : 0;
        counted_end = MAX(counted_end, i + seen->counted);
        if (header->trace_kind && attr->type == header->trace_pmu)
            description->trace_event = description->events[i];
    }
    choose_reference(description, prescan);
    return separate_names(stream);
}

static int set_number(struct stream *stream, const char *key, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return stream_set_attribute(stream, key, text);
}

static int describe_trace(const struct description *description, const struct perf_header *header)
{
    struct stream *stream = description->stream;
    const uint64_t *info = header->pt_info, mask = info[PT_INFO_MTC_PERIOD_BITS];
    const uint64_t config = stream->events.items[description->trace_event].config;
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {
        {"trace.snapshot", info[PT_INFO_SNAPSHOT]},
        {"trace.mtc-period", mask ? (config & mask) >> __builtin_ctzll(mask) : 0},
        {"trace.tsc-ctc-numerator", info[PT_INFO_CTC_NUMERATOR]},
        {"trace.tsc-ctc-denominator", info[PT_INFO_CTC_DENOMINATOR]},
        {"trace.nominal-ratio", info[PT_INFO_NOMINAL_RATIO]},
    };
    const uint32_t kind = header->trace_kind < COUNT_OF(trace_kinds) ? header->trace_kind : 0;
    int result = stream_set_attribute(stream, "trace.format", trace_kinds[kind]);
    if (result == 0 && header->cpuid)
        result = stream_set_attribute(stream, "trace.cpuid", header->cpuid);
    for (size_t i = 0; result == 0 && kind == TRACE_KIND_INTEL_PT && i < COUNT_OF(numbers); i++)
        result = set_number(stream, numbers[i].key, numbers[i].value);
    return result;
}

static bool describe_host(struct stream *stream, const struct prescan *prescan,
                          const char *recorder)
{
    const struct perf_header *header = &prescan->header;
    const char *arch = header->arch;
    const bool is_narrow = arch && !strstr(arch, "64") && strcmp(arch, "s390x") != 0;
    char boot_id[32]; /* perf does not say, so each file has a clock and pids of its own. */
    snprintf(boot_id, sizeof boot_id, "import-%016" PRIx64, prescan->digest);
    stream->id = prescan->digest;
    stream->cpu_count = header->cpus_online;
    stream->word_size = header->word_size ? header->word_size : is_narrow ? 4 : 8;
    stream->big_endian = prescan->file.big_endian;
    return (stream->recorder = strdup(recorder)) && (stream->boot_id = strdup(boot_id)) &&
           (stream->host_name = strdup(header->host_name ? header->host_name : "unknown")) &&
           (stream->kernel = strdup(header->release ? header->release : "unknown")) &&
           (stream->arch = strdup(arch ? arch : "unknown"));
}

int description_make(struct description *description, const struct prescan *prescan,
                     const char *recorder, struct error *error)
{
    const struct perf_header *header = &prescan->header;
    *description =
        (struct description){stream_new(), calloc(header->attrs.count, sizeof(int32_t)), NO_EVENT};
    if (!description->stream || !description->events ||
        !describe_host(description->stream, prescan, recorder))
        return error_no_memory(error);
    int result = describe_events(description, prescan);
    if (result == 0)
        result = stream_set_attribute(description->stream, "imported-from",
                                      header->command ? header->command : "perf.data");
    if (result == 0 && description->trace_event != NO_EVENT)
        result = describe_trace(description, header);
    return result < 0 ? error_set_errno(error, result, "cannot describe its events") : 0;
}

void description_release(struct description *description)
{
    stream_free(description->stream);
    free(description->events);
}
