#include "daemon/drain/sideband.h"

#include "lib/base/cursor.h"

#define TRAILER_SIZE 16 /* pid, tid and time */

struct perf_event_attr sideband_host_attributes(const struct host_features *features)
{
    struct perf_event_attr attributes = host_dummy_event();
    attributes.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    attributes.sample_id_all = 1;
    attributes.read_format = features->counts_lost ? PERF_FORMAT_LOST : 0;
    attributes.ksymbol = 1;
    attributes.cgroup = 1;
    return attributes;
}

/*
 * It never asks for build ids. Different programs can share one, and many kernels then mark the
 * records of every later listener as holding one too, which crashes perf record.
 */
struct perf_event_attr sideband_attributes(const struct host_features *features, bool with_switches)
{
    struct perf_event_attr attributes = sideband_host_attributes(features);
    attributes.mmap = 1;
    attributes.mmap2 = 1;
    attributes.comm = 1;
    attributes.comm_exec = 1;
    attributes.task = 1;
    attributes.context_switch = with_switches;
    return attributes;
}

bool sideband_parse(const struct perf_event_header *header, struct sideband_record *record)
{
    if (header->size < sizeof *header + TRAILER_SIZE)
        return false;
    struct cursor trailer = cursor_over_native(header + 1, header->size - sizeof *header);
    struct cursor body = cursor_slice(&trailer, trailer.left - TRAILER_SIZE);
    record->running_pid = (int32_t)cursor_u32(&trailer);
    cursor_u32(&trailer);
    record->time = cursor_u64(&trailer);
    record->is_about_process = header->type != PERF_RECORD_SWITCH;
    if (!record->is_about_process)
        return true;

    /* The flag that announces a build id can be left over from another listener. */
    const uint16_t misc = header->type == PERF_RECORD_MMAP2 ? PERF_RECORD_MISC_USER : header->misc;
    const bool is_parsed = process_record_parse(header->type, misc, body, &record->process) > 0;
    record->process.time = record->time;
    return is_parsed;
}
