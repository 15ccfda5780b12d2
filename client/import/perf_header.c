#include "client/import/perf_header.h"

#include <errno.h>

#include "lib/base/cleanup.h"
#include "lib/format/note.h"
#include "lib/format/stream.h"

enum {
    EVENT_UPDATE_NAME = 2,
    EVENT_TYPE_NAME_SIZE = 64,
    MAX_CPU = 65535,
};

void perf_header_release(struct perf_header *header)
{
    dictionary_free(&header->texts);
    ARRAY_FREE(&header->attrs);
    ARRAY_FREE(&header->ids);
    ARRAY_FREE(&header->formats);
    map_free(&header->id_numbers);
    map_free(&header->build_ids);
}

static size_t text_length(struct cursor text)
{
    return text.left ? strnlen((const char *)text.next, text.left) : 0;
}

/* Keeps the text up to any NUL. An empty one leaves `kept` as it is. */
static int keep_text(struct perf_header *header, struct cursor text, const char **kept)
{
    const size_t length = text_length(text);
    if (length == 0)
        return text.failed ? -EBADMSG : 0;
    const uint32_t number = dictionary_add(&header->texts, text.next, length);
    if (number == MAP_MISSING)
        return -ENOMEM;
    *kept = (const char *)dictionary_at(&header->texts, number)->data;
    return 0;
}

static struct cursor read_string(struct cursor *in)
{
    return cursor_slice(in, cursor_u32(in));
}

/* A big-endian compiler fills a bit field from the top. */
static uint64_t read_flags(struct cursor *in)
{
    const uint64_t stored = cursor_u64(in);
    uint64_t reversed = 0;
    for (unsigned bit = 0; bit < 64; bit++)
        reversed |= (stored >> bit & 1) << (63 - bit);
    return in->big_endian ? reversed : stored;
}

static int add_id(struct perf_header *header, uint64_t id, struct perf_id meaning)
{
    return ARRAY_PUSH(&header->ids, meaning) &&
                   map_put(&header->id_numbers, id, 0, (uint32_t)header->ids.count - 1)
               ? 0
               : -ENOMEM;
}

/* Any size will do: what an early version lacks reads as 0. */
static int add_attr(struct perf_header *header, struct cursor in, struct cursor ids)
{
    struct perf_attr attr = {.type = cursor_u32(&in), .id_count = (uint32_t)(ids.left / 8)};
    cursor_u32(&in);
    attr.config = cursor_u64(&in);
    attr.period = cursor_u64(&in);
    attr.sample_type = cursor_u64(&in);
    attr.read_format = cursor_u64(&in);
    attr.flags = read_flags(&in);
    if (in.failed)
        return -EBADMSG;
    cursor_take(&in, 3 * sizeof(uint64_t)); /* the wakeup, and a breakpoint's settings */
    const uint64_t branch_type = cursor_u64(&in);
    attr.user_registers = cursor_u64(&in);
    attr.layout =
        sample_layout_of(&(struct perf_event_attr){.sample_type = attr.sample_type,
                                                   .read_format = attr.read_format,
                                                   .branch_sample_type = branch_type,
                                                   .sample_regs_user = attr.user_registers});
    if (header->attrs.count == STREAM_MAX_EVENTS)
        return -E2BIG;
    const uint32_t index = (uint32_t)header->attrs.count;
    header->is_backward |= attr_has(&attr, ATTR_WRITE_BACKWARD);
    header->timed_attrs += (attr.sample_type & PERF_SAMPLE_TIME) != 0;
    int result = ARRAY_PUSH(&header->attrs, attr) ? 0 : -ENOMEM;
    for (uint32_t i = 0; result == 0 && i < attr.id_count; i++) {
        const uint64_t id = cursor_u64(&ids);
        if (!perf_header_find_id(header, id))
            result = add_id(header, id, (struct perf_id){index, (uint16_t)i, NO_CPU});
    }
    return result;
}

static int take_attr_record(struct perf_header *header, struct cursor in)
{
    struct cursor start = in;
    cursor_u32(&start);
    const uint32_t size = cursor_u32(&start);
    const struct cursor attr = cursor_slice(&in, size ? size : PERF_ATTR_SIZE_VER0);
    return add_attr(header, attr, in);
}

static int take_event_ids(struct perf_header *header, struct cursor in)
{
    int result = 0;
    for (uint64_t count = cursor_u64(&in); result == 0 && count > 0; count--) {
        const uint64_t attr = cursor_u64(&in), id = cursor_u64(&in);
        if (in.failed || attr >= header->attrs.count)
            return -EBADMSG;
        if (!perf_header_find_id(header, id))
            result = add_id(header, id, (struct perf_id){(uint32_t)attr, 0, NO_CPU});
    }
    return result;
}

static int take_event_type(struct perf_header *header, struct cursor *in)
{
    const uint64_t config = cursor_u64(in);
    const struct cursor name = cursor_slice(in, MIN(in->left, EVENT_TYPE_NAME_SIZE));
    ARRAY_FOR_EACH(attr, &header->attrs)
        if (attr->type == PERF_TYPE_TRACEPOINT && attr->config == config && !attr->name)
            return keep_text(header, name, &attr->name);
    return 0;
}

static int take_event_names(struct perf_header *header, struct cursor in)
{
    const uint32_t count = cursor_u32(&in);
    const uint32_t attr_size = cursor_u32(&in);
    int result = 0;
    for (uint32_t i = 0; result == 0 && i < count; i++) {
        cursor_take(&in, attr_size);
        const uint32_t id_count = cursor_u32(&in);
        const struct cursor name = read_string(&in);
        struct cursor ids = cursor_slice(&in, id_count * UINT64_C(8));
        if (in.failed)
            return -EBADMSG;
        const struct perf_id *id = id_count ? perf_header_find_id(header, cursor_u64(&ids)) : NULL;
        const uint32_t attr = id ? id->attr : i;
        if (attr < header->attrs.count)
            result = keep_text(header, name, &header->attrs.items[attr].name);
    }
    return result;
}

static int take_event_update(struct perf_header *header, struct cursor in)
{
    const uint64_t kind = cursor_u64(&in);
    const struct perf_id *id = perf_header_find_id(header, cursor_u64(&in));
    if (kind != EVENT_UPDATE_NAME || !id)
        return 0;
    return keep_text(header, in, &header->attrs.items[id->attr].name);
}

static int take_id_index(struct perf_header *header, struct cursor in)
{
    for (uint64_t count = cursor_u64(&in); count > 0 && !in.failed; count--) {
        struct perf_id *id = perf_header_find_id(header, cursor_u64(&in));
        const uint64_t ring = cursor_u64(&in), cpu = cursor_u64(&in);
        cursor_u64(&in);
        if (id && !in.failed) {
            id->ring = (uint16_t)ring;
            id->cpu = cpu <= MAX_CPU ? (int32_t)cpu : NO_CPU;
            header->knows_rings = true;
        }
    }
    return in.failed ? -EBADMSG : 0;
}

static int take_build_id(struct perf_header *header, uint16_t misc, struct cursor in)
{
    static const uint8_t padding[4];
    cursor_u32(&in);
    const uint8_t *id = cursor_take(&in, PERF_BUILD_ID_SIZE + 4);
    if (in.failed || text_length(in) == 0)
        return -EBADMSG;
    const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER)
        return 0;
    size_t size = PERF_BUILD_ID_SIZE;
    if (misc & MISC_BUILD_ID_SIZE)
        size = MIN(size, id[PERF_BUILD_ID_SIZE]);
    else /* Older versions pad a short one with zeros. */
        while (size > 0 && memcmp(id + size - sizeof padding, padding, sizeof padding) == 0)
            size -= sizeof padding;
    const uint32_t path = dictionary_add(&header->texts, in.next, text_length(in));
    const uint32_t number = dictionary_add(&header->texts, id, size);
    return path != MAP_MISSING && number != MAP_MISSING &&
                   map_put(&header->build_ids, path, 0, number)
               ? 0
               : -ENOMEM;
}

static int take_build_ids(struct perf_header *header, struct cursor in)
{
    int result = 0;
    while (result == 0 && in.left > 0) {
        cursor_u32(&in);
        const uint16_t misc = cursor_u16(&in);
        const uint64_t size = (uint64_t)cursor_u16(&in) - PERF_RECORD_HEADER_SIZE;
        result = take_build_id(header, misc, cursor_slice(&in, size));
    }
    return result;
}

struct bytes perf_header_build_id(const struct perf_header *header, const char *path)
{
    const uint32_t number =
        map_get(&header->build_ids, dictionary_find(&header->texts, path, strlen(path)), 0);
    return number == MAP_MISSING ? (struct bytes){0} : *dictionary_at(&header->texts, number);
}

int perf_header_add_format(struct perf_header *header, const char *system, struct bytes text)
{
    const uint32_t number = dictionary_add(&header->texts, text.data, text.size);
    struct perf_format format = {.system = dictionary_intern(&header->texts, system)};
    if (number == MAP_MISSING || !format.system)
        return -ENOMEM;
    format.text = *dictionary_at(&header->texts, number);
    const char *id = strstr((const char *)format.text.data, "\nID: ");
    if (!id)
        return 0;
    format.id = strtoull(id + strlen("\nID: "), NULL, 10);
    return ARRAY_PUSH(&header->formats, format) ? 0 : -ENOMEM;
}

static int take_formats(struct perf_header *header, const char *system, struct cursor *in)
{
    int result = 0;
    for (uint32_t count = cursor_u32(in); result == 0 && count > 0 && !in->failed; count--) {
        const struct cursor text = cursor_slice(in, cursor_u64(in));
        if (text.left > 0)
            result = perf_header_add_format(header, system, (struct bytes){text.next, text.left});
    }
    return in->failed ? -EBADMSG : result;
}

static int take_tracing_data(struct perf_header *header, struct cursor in)
{
    const uint8_t *magic = cursor_take(&in, strlen(TRACING_MAGIC));
    if (!magic || memcmp(magic, TRACING_MAGIC, strlen(TRACING_MAGIC)) != 0)
        return -EBADMSG;
    cursor_string(&in); /* the version */
    in.big_endian = cursor_u8(&in);
    header->word_size = cursor_u8(&in) == 4 ? 4 : 8;
    cursor_u32(&in); /* the page size, and then the layouts of ftrace's own pages and events */
    for (int i = 0; i < 2; i++) {
        cursor_string(&in);
        cursor_take(&in, cursor_u64(&in));
    }
    int result = take_formats(header, "ftrace", &in);
    for (uint32_t systems = cursor_u32(&in); result == 0 && systems > 0; systems--)
        result = take_formats(header, cursor_string(&in), &in);
    return result;
}

static int take_command(struct perf_header *header, struct cursor in)
{
    CLEANUP(buffer_free) struct buffer line = {0};
    for (uint32_t count = cursor_u32(&in); count > 0 && !in.failed; count--) {
        const struct cursor word = read_string(&in);
        buffer_put(&line, word.next, text_length(word));
        buffer_put_byte(&line, count > 1 ? ' ' : '\0');
    }
    if (line.failed)
        return -ENOMEM;
    return keep_text(header, cursor_over(line.data, MIN(line.size, 4096)), &header->command);
}

/* Before perf 6.0 only their order ties ids to rings: all the threads of one CPU, then the next. */
static void infer_rings(struct perf_header *header)
{
    const uint32_t cpus = header->cpus_online;
    if (header->knows_rings || cpus == 0 || cpus > MAX_CPU || cpus != header->cpus_available ||
        !perf_header_has_untimed(header))
        return;
    ARRAY_FOR_EACH(attr, &header->attrs)
        if (!attr_has(attr, ATTR_INHERIT) || attr->id_count % cpus != 0)
            return;
    ARRAY_FOR_EACH(id, &header->ids) {
        id->ring /= header->attrs.items[id->attr].id_count / cpus;
        id->cpu = (int32_t)id->ring;
    }
    header->knows_rings = true;
}

static int take_feature(struct perf_header *header, uint64_t feature, struct cursor in)
{
    switch (feature) {
    case FEATURE_TRACING_DATA:
        return take_tracing_data(header, in);
    case FEATURE_BUILD_ID:
        return take_build_ids(header, in);
    case FEATURE_HOSTNAME:
        return keep_text(header, read_string(&in), &header->host_name);
    case FEATURE_OSRELEASE:
        return keep_text(header, read_string(&in), &header->release);
    case FEATURE_ARCH:
        return keep_text(header, read_string(&in), &header->arch);
    case FEATURE_CPUID:
        return keep_text(header, read_string(&in), &header->cpuid);
    case FEATURE_CMDLINE:
        return take_command(header, in);
    case FEATURE_EVENT_DESC:
        return take_event_names(header, in);
    case FEATURE_NRCPUS:
        header->cpus_available = cursor_u32(&in);
        header->cpus_online = cursor_u32(&in);
        infer_rings(header);
        return 0;
    case FEATURE_CLOCK_DATA: {
        cursor_u64(&in); /* the version and the clock */
        const uint64_t wall = cursor_u64(&in);
        header->wall_offset = (int64_t)(wall - cursor_u64(&in));
        header->has_wall_offset = !in.failed;
        return 0;
    }
    default:
        return 0;
    }
}

static void take_tick_scale(struct perf_header *header, struct cursor *in)
{
    struct tick_scale scale = {.shift = cursor_u64(in)};
    scale.multiplier = cursor_u64(in);
    scale.zero = cursor_u64(in);
    if (!in->failed && scale.shift <= 32 && scale.multiplier > 0 && scale.multiplier <= UINT32_MAX)
        header->ticks = scale;
}

static void take_trace_info(struct perf_header *header, struct cursor in)
{
    header->trace_kind = cursor_u32(&in);
    cursor_u32(&in);
    struct cursor words = in;
    header->trace_pmu = cursor_u64(&in);
    if (header->trace_kind != TRACE_KIND_INTEL_PT)
        return;
    take_tick_scale(header, &in);
    for (size_t i = 0; i < PT_INFO_COUNT; i++)
        header->pt_info[i] = cursor_u64(&words);
}

/* A damaged description costs only what it described. */
static int tolerate(struct perf_header *header, int result)
{
    header->damaged_sections += result == -EBADMSG;
    return result == -EBADMSG ? 0 : result;
}

int perf_header_take(struct perf_header *header, const struct perf_file *file,
                     const struct perf_record *record)
{
    CLEANUP(buffer_free) struct buffer contents = {0};
    const struct perf_part *attached = &record->attachment;
    struct cursor in = record->body;
    int result = 0;
    switch (record->type) {
    case RECORD_ATTR:
        result = file->is_pipe ? take_attr_record(header, in) : 0;
        break;
    case RECORD_EVENT_TYPE:
        result = take_event_type(header, &in);
        break;
    case RECORD_TRACING_DATA:
        result = perf_file_load(
            file, (struct perf_section){attached->offset, attached->end - attached->offset},
            &contents, &in);
        if (result == 0)
            result = take_tracing_data(header, in);
        break;
    case RECORD_SIMPLEPERF_TRACING_DATA:
        result = take_tracing_data(header, read_string(&in));
        break;
    case RECORD_SIMPLEPERF_EVENT_IDS:
        result = take_event_ids(header, in);
        break;
    case RECORD_BUILD_ID:
        result = take_build_id(header, record->misc, in);
        break;
    case RECORD_ID_INDEX:
        result = take_id_index(header, in);
        break;
    case RECORD_AUXTRACE_INFO:
        take_trace_info(header, in);
        break;
    case RECORD_EVENT_UPDATE:
        result = take_event_update(header, in);
        break;
    case RECORD_TIME_CONV:
        take_tick_scale(header, &in);
        break;
    case RECORD_FEATURE: {
        const uint64_t feature = cursor_u64(&in);
        result = in.left > 0 ? take_feature(header, feature, in) : 0;
        break;
    }
    case RECORD_THREAD_MAP:
    case RECORD_CPU_MAP:
    case RECORD_FINISHED_INIT:
        break;
    default:
        return 0;
    }
    result = tolerate(header, result);
    return result < 0 ? result : 1;
}

static int load_attrs(struct perf_header *header, const struct perf_file *file)
{
    CLEANUP(buffer_free) struct buffer contents = {0};
    CLEANUP(buffer_free) struct buffer id_contents = {0};
    struct cursor in = {0}, ids;
    int result = perf_file_load(file, file->attrs, &contents, &in);
    while (result == 0 && in.left >= file->attr_size) {
        const struct cursor attr = cursor_slice(&in, file->attr_size - PERF_SECTION_SIZE);
        struct perf_section section = {.offset = cursor_u64(&in)};
        section.size = cursor_u64(&in);
        result = perf_file_load(file, section, &id_contents, &ids);
        if (result == 0)
            result = add_attr(header, attr, ids);
    }
    return result;
}

int perf_header_load(struct perf_header *header, const struct perf_file *file)
{
    if (file->is_pipe)
        return 0;
    header->is_simpleperf = file->features[FEATURE_SIMPLEPERF_FILES].size ||
                            file->features[FEATURE_SIMPLEPERF_FILES2].size;
    int result = load_attrs(header, file);
    CLEANUP(buffer_free) struct buffer contents = {0};
    struct cursor in = {0};
    for (unsigned feature = 0; result == 0 && feature <= FEATURE_CLOCK_DATA; feature++) {
        if (file->features[feature].size == 0)
            continue;
        result = perf_file_load(file, file->features[feature], &contents, &in);
        result = tolerate(header, result < 0 ? result : take_feature(header, feature, in));
    }
    if (result < 0 || file->event_types.size == 0)
        return result;
    result = perf_file_load(file, file->event_types, &contents, &in);
    while (result == 0 && in.left > 0)
        result = take_event_type(header, &in);
    return tolerate(header, result);
}

/* A file that has user frames of its own keeps those, since they need no binaries. */
const struct machine *perf_header_unwinder(const struct perf_header *header,
                                           const struct perf_attr *attr)
{
    const uint64_t needed = PERF_SAMPLE_TID | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    if (!header->arch || header->is_simpleperf || (attr->sample_type & needed) != needed ||
        (attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr_has(attr, ATTR_EXCLUDE_CALLCHAIN_USER)))
        return NULL;
    const struct machine *machine = machine_named(header->arch);
    return machine && (machine->sample_mask & ~attr->user_registers) == 0 ? machine : NULL;
}
