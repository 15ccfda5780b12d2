#include "daemon/symbols/process_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "daemon/symbols/procfs.h"
#include "lib/base/clock.h"

/* Reading is paid for in time: 8 MiB a second, after a burst of 256 MiB. */
#define COST_OF_BYTE 120
#define BURST (32 * SECOND)
#define LEAST_BYTES_CHARGED 256

#define START_TIME_SLACK (20 * MILLISECOND)

DEFINE_CLEANUP(FILE *, fclose)

static void close_slot(struct open_memory *slot)
{
    if (slot->pid != 0 && slot->descriptor >= 0)
        close(slot->descriptor);
    slot->pid = 0;
}

void process_memory_release(struct process_memory *memory)
{
    for (size_t i = 0; i < PROCESS_MEMORY_MAX_OPEN; i++)
        close_slot(&memory->open[i]);
}

/* Since its last record, the process may have run another program. */
static bool still_has_file(int32_t tid, const struct runtime_use *use)
{
    CLEANUP(fclose_pointer) FILE *maps = fopen(procfs_path(tid, "maps").text, "re");
    CLEANUP(free_pointer) char *text = NULL;
    struct mapped_code line;
    bool is_code;
    for (size_t capacity = 0; maps && getline(&text, &capacity, maps) > 0;)
        if (procfs_parse_mapping(text, &line, &is_code) && use->start - line.start < line.size)
            return runtime_at(use->runtime)->is_its_file(line.path);
    return false;
}

/* The descriptor is tied to one address space: after an exit or an exec it reads nothing. */
static int open_memory(const struct symbol_job *job, const struct runtime_use *use)
{
    if (use->has_ended)
        return -ESRCH;
    const int32_t tid = procfs_living_thread(use->pid);
    CLEANUP(close_descriptor)
    int descriptor = open(procfs_path(tid, "mem").text, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return errno == ENOENT ? -ESRCH : -errno;
    const uint64_t started = procfs_start_time(use->pid);
    const bool is_another = started > job->until + START_TIME_SLACK || !still_has_file(tid, use);
    return is_another ? -ESRCH : take_descriptor(&descriptor);
}

static int descriptor_of(struct process_memory *memory, const struct symbol_job *job,
                         const struct runtime_use *use)
{
    for (size_t i = 0; i < PROCESS_MEMORY_MAX_OPEN; i++)
        if (memory->open[i].pid == use->pid && memory->open[i].from == use->from)
            return memory->open[i].descriptor;
    const int descriptor = open_memory(job, use);
    if (descriptor >= 0) {
        struct open_memory *slot = &memory->open[memory->opened++ % PROCESS_MEMORY_MAX_OPEN];
        close_slot(slot);
        *slot = (struct open_memory){use->pid, use->from, descriptor};
    }
    return descriptor;
}

/* An errno, or 0. */
static int read_piece(int descriptor, uint64_t address, void *data, size_t size)
{
    if (descriptor < 0 || address > INT64_MAX)
        return descriptor < 0 ? -descriptor : EIO;
    const ssize_t got = pread(descriptor, data, size, (off_t)address);
    return (size_t)got == size ? 0 : got == 0 ? ESRCH : EIO;
}

int process_memory_answer(struct process_memory *memory, const struct symbol_job *job, uint32_t use,
                          struct bytes question, struct buffer *answer)
{
    if (use >= job->runtimes.count || !runtime_at(job->runtimes.items[use].runtime)->reads_memory)
        return -EBADMSG;
    const int descriptor = descriptor_of(memory, job, &job->runtimes.items[use]);
    const uint64_t now = clock_now();
    memory->paid_at = MAX(memory->paid_at, now);
    struct cursor in = cursor_over(question.data, question.size);
    for (uint64_t allowed = RUNTIME_MAX_READ; in.left > 0;) {
        const uint64_t address = cursor_varint(&in), size = cursor_varint(&in);
        if (in.failed || size > allowed || size == 0)
            return -EBADMSG;
        allowed -= size;
        if (!buffer_reserve(answer, 1 + (size_t)size))
            return -ENOMEM;
        uint8_t *place = answer->data + answer->size;
        if (memory->paid_at > now + BURST) {
            *place = EAGAIN;
        } else {
            memory->paid_at += COST_OF_BYTE * MAX(size, (uint64_t)LEAST_BYTES_CHARGED);
            *place = (uint8_t)read_piece(descriptor, address, place + 1, (size_t)size);
        }
        answer->size += 1 + (*place == 0 ? (size_t)size : 0);
    }
    return 0;
}
