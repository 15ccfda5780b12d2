/*
 * What a perf.data says of its host and events, gathered from its header in file mode and from
 * records in pipe mode. A zeroed header is empty.
 */
#pragma once

#include "client/import/perf_file.h"
#include "lib/base/dictionary.h"
#include "lib/perf/sample_layout.h"
#include "lib/unwind/machine.h"

struct perf_attr {
    uint32_t type;
    uint64_t config;
    uint64_t period; /* or frequency */
    uint64_t sample_type;
    uint64_t read_format;
    uint64_t flags;          /* a bit for each enum attr_flag */
    uint64_t user_registers; /* a bit for each that a sample holds */
    struct sample_layout layout;
    uint32_t id_count;
    const char *name; /* or NULL */
};

/* One of the descriptors that an event was opened as. */
struct perf_id {
    uint32_t attr;
    uint32_t ring;
    int32_t cpu; /* or NO_CPU */
};

struct perf_format {
    uint64_t id;
    const char *system;
    struct bytes text;
};

/* Turns the CPU's timestamp counter into perf's time. */
struct tick_scale {
    uint64_t shift;
    uint64_t multiplier; /* 0 if unknown */
    uint64_t zero;
};

/* Places in what perf says of an Intel PT trace. */
enum {
    PT_INFO_SNAPSHOT = 8,
    PT_INFO_MTC_PERIOD_BITS = 11,
    PT_INFO_CTC_NUMERATOR = 12,
    PT_INFO_CTC_DENOMINATOR = 13,
    PT_INFO_NOMINAL_RATIO = 15,
    PT_INFO_COUNT,
};

#define TRACE_KIND_INTEL_PT 1

struct perf_header {
    struct dictionary texts; /* owns every text and byte string here */
    ARRAY(struct perf_attr) attrs;
    size_t timed_attrs;
    ARRAY(struct perf_id) ids;
    struct map id_numbers;
    ARRAY(struct perf_format) formats;
    struct map build_ids; /* from a path's number in `texts` to a build id's */

    const char *host_name; /* each is NULL if the file does not say */
    const char *release;
    const char *arch;
    const char *cpuid;
    const char *command;
    uint32_t cpus_available;
    uint32_t cpus_online;
    uint32_t word_size; /* or 0 */
    bool is_simpleperf; /* which unwinds stacks itself, whatever its events say */
    bool knows_rings;
    bool is_backward; /* rings hold their newest records first, as with --overwrite */
    bool has_wall_offset;
    int64_t wall_offset;

    uint32_t trace_kind; /* perf's number for the kind of hardware trace, or 0 */
    uint64_t trace_pmu;
    uint64_t pt_info[PT_INFO_COUNT];
    struct tick_scale ticks;

    unsigned damaged_sections;
};

void perf_header_release(struct perf_header *header);

/* Reads the sections of file mode. */
int perf_header_load(struct perf_header *header, const struct perf_file *file);
/* 1 if the record describes the file, 0 if it is of another kind, or a negative errno. */
int perf_header_take(struct perf_header *header, const struct perf_file *file,
                     const struct perf_record *record);
int perf_header_add_format(struct perf_header *header, const char *system, struct bytes text);

/* Empty if the file gives none. */
struct bytes perf_header_build_id(const struct perf_header *header, const char *path);

/* The machine for whose unwinder the event's samples have a copy of the stack, or NULL. */
const struct machine *perf_header_unwinder(const struct perf_header *header,
                                           const struct perf_attr *attr);

static inline bool attr_has(const struct perf_attr *attr, enum attr_flag flag)
{
    return attr->flags >> flag & 1;
}

static inline bool perf_header_has_untimed(const struct perf_header *header)
{
    return header->timed_attrs < header->attrs.count;
}

static inline struct perf_id *perf_header_find_id(const struct perf_header *header, uint64_t id)
{
    const uint32_t number = map_get(&header->id_numbers, id, 0);
    return number == MAP_MISSING ? NULL : &header->ids.items[number];
}
