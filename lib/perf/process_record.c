#include "lib/perf/process_record.h"

#include <errno.h>
#include <sys/sysmacros.h>

#define SHARED_MAPPING 1 /* MAP_SHARED, which is the same on every architecture */

struct build_id build_id_from(struct bytes bytes)
{
    struct build_id id = {0};
    if (bytes.size > 0 && bytes.size <= sizeof id.data) {
        id.size = (uint8_t)bytes.size;
        memcpy(id.data, bytes.data, bytes.size);
    }
    return id;
}

static void parse_thread(struct cursor *body, struct process_record *record)
{
    record->pid = (int32_t)cursor_u32(body);
    record->tid = (int32_t)cursor_u32(body);
}

static void parse_task(struct cursor *body, struct process_record *record)
{
    record->pid = (int32_t)cursor_u32(body);
    record->task.parent_pid = (int32_t)cursor_u32(body);
    record->tid = (int32_t)cursor_u32(body);
    record->task.parent_tid = (int32_t)cursor_u32(body);
}

static void parse_identity(struct cursor *body, uint16_t misc, struct file_identity *identity)
{
    if (misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        const uint8_t size = cursor_u8(body);
        cursor_take(body, 3);
        const uint8_t *id = cursor_take(body, BUILD_ID_MAX_SIZE);
        identity->build_id = build_id_from((struct bytes){id, id ? size : 0U});
        return;
    }
    const uint32_t major = cursor_u32(body), minor = cursor_u32(body);
    identity->device = makedev(major, minor);
    identity->inode = cursor_u64(body);
    identity->generation = cursor_u64(body);
}

static void parse_mapping(uint32_t type, uint16_t misc, struct cursor *body,
                          struct process_record *record)
{
    parse_thread(body, record);
    record->mmap.start = cursor_u64(body);
    record->mmap.size = cursor_u64(body);
    record->mmap.offset = cursor_u64(body);
    record->mmap.in_kernel =
        record->pid == -1 || (misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    record->mmap.is_data = misc & PERF_RECORD_MISC_MMAP_DATA;
    if (type == PERF_RECORD_MMAP2) {
        parse_identity(body, misc, &record->mmap.identity);
        cursor_u32(body); /* the protection */
        record->mmap.is_shared = cursor_u32(body) & SHARED_MAPPING;
    }
}

static void parse_kernel_symbol(struct cursor *body, struct process_record *record)
{
    record->ksymbol.address = cursor_u64(body);
    record->ksymbol.size = cursor_u32(body);
    record->ksymbol.is_bpf = cursor_u16(body) == PERF_RECORD_KSYMBOL_TYPE_BPF;
    record->ksymbol.is_removed = cursor_u16(body) & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER;
}

int process_record_parse(uint32_t type, uint16_t misc, struct cursor body,
                         struct process_record *record)
{
    const unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    memset(record, 0, sizeof *record);
    record->text = "";
    switch (type) {
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->type = type == PERF_RECORD_FORK ? PROCESS_FORK : PROCESS_EXIT;
        parse_task(&body, record);
        record->task.is_listed = misc & PERF_RECORD_MISC_FORK_EXEC;
        return body.failed ? -EBADMSG : 1;
    case PERF_RECORD_COMM:
        record->type = PROCESS_COMM;
        record->comm.is_exec = misc & PERF_RECORD_MISC_COMM_EXEC;
        parse_thread(&body, record);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        if (mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER)
            return 0;
        record->type = PROCESS_MMAP;
        parse_mapping(type, misc, &body, record);
        break;
    case PERF_RECORD_KSYMBOL:
        record->type = PROCESS_KSYMBOL;
        parse_kernel_symbol(&body, record);
        break;
    case PERF_RECORD_CGROUP:
        record->type = PROCESS_CGROUP;
        record->cgroup.id = cursor_u64(&body);
        break;
    default:
        return 0;
    }
    record->text = cursor_string(&body);
    return body.failed ? -EBADMSG : 1;
}
