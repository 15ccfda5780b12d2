#include "daemon/capture/tracker.h"

#include <xxhash.h>

#include "lib/base/cursor.h"

#define TRAILER_SIZE 16 /* pid, tid and time */

struct perf_event_attr tracker_host_attributes(const struct host_features *features)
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
struct perf_event_attr tracker_attributes(const struct host_features *features, bool with_switches)
{
    struct perf_event_attr attributes = tracker_host_attributes(features);
    attributes.mmap = 1;
    attributes.mmap2 = 1;
    attributes.comm = 1;
    attributes.comm_exec = 1;
    attributes.task = 1;
    attributes.context_switch = with_switches;
    return attributes;
}

static void parse_task(struct cursor *body, struct process_record *process)
{
    process->pid = (int32_t)cursor_u32(body);
    process->task.parent_pid = (int32_t)cursor_u32(body);
    process->tid = (int32_t)cursor_u32(body);
    process->task.parent_tid = (int32_t)cursor_u32(body);
}

static void parse_thread(struct cursor *body, struct process_record *process)
{
    process->pid = (int32_t)cursor_u32(body);
    process->tid = (int32_t)cursor_u32(body);
}

/* The flag that announces a build id is ignored: it can be left over from another listener. */
static void parse_mapping(struct cursor *body, struct process_record *process)
{
    parse_thread(body, process);
    process->mmap.start = cursor_u64(body);
    process->mmap.size = cursor_u64(body);
    process->mmap.offset = cursor_u64(body);
    process->mmap.major = cursor_u32(body);
    process->mmap.minor = cursor_u32(body);
    process->mmap.inode = cursor_u64(body);
    process->mmap.inode_generation = cursor_u64(body);
    process->mmap.protection = cursor_u32(body);
    process->mmap.flags = cursor_u32(body);
}

static void parse_kernel_symbol(struct cursor *body, struct process_record *process)
{
    process->ksymbol.address = cursor_u64(body);
    process->ksymbol.size = cursor_u32(body);
    process->ksymbol.kind = cursor_u16(body);
    process->ksymbol.is_removed = cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
}

bool tracker_parse(const struct perf_event_header *header, struct tracker_record *record)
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

    struct process_record *process = &record->process;
    memset(process, 0, sizeof *process);
    process->time = record->time;
    record->text = "";
    switch (header->type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        process->type = header->type == PERF_RECORD_FORK ? PROCESS_FORK : PROCESS_EXIT;
        parse_task(&body, process);
        return !body.failed;
    case PERF_RECORD_COMM:
        process->type = PROCESS_COMM;
        process->comm.is_exec = header->misc & PERF_RECORD_MISC_COMM_EXEC;
        parse_thread(&body, process);
        break;
    case PERF_RECORD_MMAP2:
        process->type = PROCESS_MMAP;
        parse_mapping(&body, process);
        break;
    case PERF_RECORD_KSYMBOL:
        process->type = PROCESS_KSYMBOL;
        parse_kernel_symbol(&body, process);
        break;
    case PERF_RECORD_CGROUP:
        process->type = PROCESS_CGROUP;
        process->cgroup.id = cursor_u64(&body);
        break;
    default:
        return false;
    }
    record->text = cursor_string(&body);
    return !body.failed;
}

void tracker_hint(const struct tracker_record *record, struct encoder *encoder)
{
    const struct process_record *process = &record->process;
    if (process->type == PROCESS_MMAP)
        encoder_hint_mapping(encoder, process->pid, process->mmap.start, process->mmap.size,
                             process->mmap.offset, XXH3_64bits(record->text, strlen(record->text)));
    else if (process->type == PROCESS_FORK && process->pid != process->task.parent_pid)
        encoder_hint_fork(encoder, process->pid, process->task.parent_pid);
    else if (process->type == PROCESS_COMM && process->comm.is_exec)
        encoder_hint_exec(encoder, process->pid);
}
