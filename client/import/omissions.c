#include "client/import/omissions.h"

#include <errno.h>
#include <inttypes.h>

#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

enum {
    MAX_NAMES = 5
};

#define SAMPLE_BIT(bit) (UINT64_C(1) << (bit))

static const struct {
    uint64_t bits;
    const char *name;
} sample_parts[] = {
    {PERF_SAMPLE_BRANCH_STACK, "branch stacks"},
    {PERF_SAMPLE_REGS_USER | PERF_SAMPLE_REGS_INTR, "registers"},
    {PERF_SAMPLE_STACK_USER, "user stack dumps (for unwinding)"},
    {PERF_SAMPLE_WEIGHT | SAMPLE_BIT(24), "weights"},
    {PERF_SAMPLE_DATA_SRC, "data sources"},
    {PERF_SAMPLE_TRANSACTION, "transaction flags"},
    {PERF_SAMPLE_PHYS_ADDR, "physical addresses"},
    {PERF_SAMPLE_AUX, "traces inside samples"},
    {PERF_SAMPLE_CGROUP, "cgroups"},
    {SAMPLE_BIT(22) | SAMPLE_BIT(23), "page sizes"},
    {~(SAMPLE_BIT(25) - 1), "sample fields of a newer kernel"},
};

static const char *const record_names[PRESCAN_RECORD_TYPES] = {
    [PERF_RECORD_READ] = "final counter values",
    [PERF_RECORD_SWITCH] = "context switches",
    [PERF_RECORD_SWITCH_CPU_WIDE] = "context switches on a CPU",
    [PERF_RECORD_NAMESPACES] = "namespaces",
    [PERF_RECORD_TEXT_POKE] = "changes to kernel code",
    [RECORD_AUXTRACE_ERROR] = "trace errors",
    [RECORD_STAT_CONFIG] = "the settings of perf stat",
    [RECORD_STAT] = "the counts of perf stat",
    [RECORD_STAT_ROUND] = "the intervals of perf stat",
    [PRESCAN_RECORD_TYPES - 1] = "types private to another tool",
};

/* Each remark ends with a NUL. */
#define REMARK(report, ...)                                                                        \
    (buffer_printf(&(report)->remarks, __VA_ARGS__), buffer_put_byte(&(report)->remarks, 0))

static void add_name(struct buffer *names, size_t *count, const char *name)
{
    if (++*count <= MAX_NAMES)
        buffer_printf(names, "%s%s", *count > 1 ? ", " : "", name);
    else if (*count == MAX_NAMES + 1)
        buffer_printf(names, " and more");
}

static uint64_t parts_left_out(const struct event_description *event)
{
    const uint64_t unwound = PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    const struct perf_event_attr attributes = {.sample_type = event->sample_type};
    const uint64_t cgroup = sample_layout_of(&attributes).cgroup_from_end ? PERF_SAMPLE_CGROUP : 0;
    return event->sample_type & ~((event->flags & EVENT_IS_UNWOUND ? unwound : 0) | cgroup);
}

static void list_damage(const struct prescan *prescan, struct import_report *report)
{
    const struct perf_file *file = &prescan->file;
    if (file->is_unfinished)
        REMARK(report, "perf did not finish the file: the last samples, the host's name, event "
                       "names and build ids may be missing");
    if (file->is_cut)
        REMARK(report, "the file is shorter than its header says: copy it again if you can");
    if (file->unreadable)
        REMARK(report, "%s at the end of its records are damaged or cut short",
               quantity_size(file->unreadable).text);
    if (prescan->malformed)
        REMARK(report, "%" PRIu64 " malformed records were left out", prescan->malformed);
    if (prescan->strays)
        REMARK(report, "%" PRIu64 " records of events that it does not describe were left out",
               prescan->strays);
    if (prescan->header.damaged_sections)
        REMARK(report, "%u sections of its header are damaged", prescan->header.damaged_sections);
    report->is_damaged = file->is_cut || (file->unreadable && !file->is_unfinished) ||
                         prescan->malformed || prescan->strays || prescan->header.damaged_sections;
}

static void list_sample_parts(const struct stream *stream, struct import_report *report)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    for (size_t i = 0; i <= COUNT_OF(sample_parts); i++) {
        const bool is_formats = i == COUNT_OF(sample_parts);
        size_t count = 0;
        buffer_clear(&names);
        ARRAY_FOR_EACH(event, &stream->events)
            if (is_formats ? event->type == PERF_TYPE_TRACEPOINT &&
                                 event_find_field(event, "raw") && event->fields.count == 1
                           : (parts_left_out(event) & sample_parts[i].bits) != 0)
                add_name(&names, &count, event->name);
        report->remarks.failed |= names.failed;
        if (count == 0 || names.failed)
            continue;
        if (is_formats)
            REMARK(report,
                   "no usable format for %s, so payloads are kept as the bytes 'raw': if "
                   "the recording host has not rebooted, import there with --tracefs "
                   "/sys/kernel/tracing",
                   (const char *)names.data);
        else
            REMARK(report, "not carried over: the %s of %s", sample_parts[i].name,
                   (const char *)names.data);
    }
}

static void list_records(const struct prescan *prescan, struct import_report *report)
{
    for (unsigned type = 0; type < PRESCAN_RECORD_TYPES; type++) {
        const uint64_t count = prescan->skipped[type];
        const char *plural = count == 1 ? "" : "s";
        if (count && record_names[type])
            REMARK(report, "not carried over: %" PRIu64 " record%s of %s", count, plural,
                   record_names[type]);
        else if (count)
            REMARK(report, "not carried over: %" PRIu64 " record%s of the unknown type %u", count,
                   plural, type);
    }
    if (prescan->guest_samples)
        REMARK(report,
               "not carried over: the mappings of virtual machines, for %" PRIu64 " samples",
               prescan->guest_samples);
    if (prescan->header.is_simpleperf)
        REMARK(report, "not carried over: simpleperf's symbol tables");
}

static void list_unwinding(const struct conversion *conversion, struct import_report *report)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    size_t count = 0;
    ARRAY_FOR_EACH(binary, &conversion->binaries->sought)
        if (binary->is_on_stack && !binary->frames)
            add_name(&names, &count, binary->path);
    report->remarks.failed |= names.failed;
    if (count > 0 && !names.failed)
        REMARK(report,
               "stacks stop at the files that this host lacks (%s): import on the recording host, "
               "or unpack 'perf archive' into ~/.debug",
               (const char *)names.data);
}

/* --symbols finds files by build id, and never the kernel's. */
static void list_unnamed(const struct conversion *conversion, bool can_be_given,
                         struct import_report *report)
{
    CLEANUP(buffer_free) struct buffer names = {0};
    size_t count = 0;
    ARRAY_FOR_EACH(binary, &conversion->binaries->sought) {
        if (binary->was_wanted && !binary->has_names &&
            can_be_given == (binary->has_build_id && !binary->is_kernel))
            add_name(&names, &count, binary->path);
    }
    report->remarks.failed |= names.failed;
    if (count > 0 && !names.failed)
        REMARK(report, "this host has no symbols for %zu file%s (%s): %s", count,
               count == 1 ? "" : "s", (const char *)names.data,
               can_be_given ? "give --symbols when reading"
                            : "import as root on the host that recorded, before it reboots");
}

static void list_code(const struct conversion *conversion, struct import_report *report)
{
    list_unnamed(conversion, true, report);
    list_unnamed(conversion, false, report);
    if (conversion->is_code_cut)
        REMARK(report,
               "not carried over: some of the code that the trace needs, which is too large");
}

int omissions_list(const struct conversion *conversion, struct import_report *report)
{
    const struct prescan *prescan = conversion->prescan;
    const struct perf_header *header = &prescan->header;
    const struct stream *stream = conversion->description->stream;
    list_damage(prescan, report);
    list_sample_parts(stream, report);
    list_records(prescan, report);
    list_code(conversion, report);
    list_unwinding(conversion, report);
    if (prescan->pieces.count > 0 && conversion->description->trace_event == NO_EVENT)
        REMARK(report, "not carried over: a hardware trace that belongs to none of its events");
    else if (prescan->pieces.count > 0 && header->trace_kind != TRACE_KIND_INTEL_PT)
        REMARK(report, "its %s trace is stored, but cannot be decoded",
               stream_attribute(stream, "trace.format"));
    if (header->timed_attrs == 0)
        REMARK(report, "it has no timestamps, so times show only the order of its records");
    else if (!header->has_wall_offset)
        REMARK(report, "it has no wall clock, so its end is dated by the file's time: 'perf record "
                       "-k mono' stores one");
    return report->remarks.failed ? -ENOMEM : 0;
}
