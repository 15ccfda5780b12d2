#include "client/export/perf_records.h"

#include <limits.h>
#include <sys/mman.h>

#include "client/import/perf_abi.h"
#include "lib/base/cursor.h"
#include "lib/elf/elf_file.h"
#include "lib/elf/kallsyms.h"
#include "lib/format/payload.h"

enum {
    FIRST_ID = 1, /* of the event that owns the records that are no samples */
    COMM_LIMIT = 15,
    SAMPLE_OVERHEAD = 128,
};

/* The end of every record that is no sample. */
struct trailer {
    int32_t pid;
    int32_t tid;
    uint64_t time;
    int32_t cpu;
};

void perf_records_release(struct perf_records *records)
{
    buffer_free(&records->out);
    buffer_free(&records->payload);
    map_free(&records->thread_numbers);
    map_free(&records->process_numbers);
    ARRAY_FREE(&records->threads);
    ARRAY_FOR_EACH(mappings, &records->processes)
        ARRAY_FREE(mappings);
    ARRAY_FREE(&records->processes);
}

void put_u32(struct buffer *out, uint32_t value)
{
    buffer_put(out, &value, sizeof value);
}

void put_u64(struct buffer *out, uint64_t value)
{
    buffer_put(out, &value, sizeof value);
}

static void put_zeros(struct buffer *out, size_t count)
{
    while (count-- > 0)
        buffer_put_byte(out, 0);
}

void put_padded(struct buffer *out, const char *text, size_t limit)
{
    const size_t length = strnlen(text, limit);
    buffer_put(out, text, length);
    put_zeros(out, 8 - length % 8);
}

uint64_t perf_sample_type_of(const struct event_description *event)
{
    return PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
           PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD |
           (event->flags & EVENT_HAS_ADDRESS ? PERF_SAMPLE_ADDR : 0) |
           (event->flags & EVENT_HAS_STACK ? PERF_SAMPLE_CALLCHAIN : 0) |
           (event->tracepoint ? PERF_SAMPLE_RAW : 0);
}

static size_t begin_record(struct buffer *out, uint32_t type, unsigned misc)
{
    const size_t start = out->size;
    buffer_put(out, &(struct perf_event_header){type, (uint16_t)misc, 0}, PERF_RECORD_HEADER_SIZE);
    return start;
}

static void end_record(struct buffer *out, size_t start, const struct trailer *trailer)
{
    if (trailer) {
        put_u32(out, (uint32_t)trailer->pid);
        put_u32(out, (uint32_t)trailer->tid);
        put_u64(out, trailer->time);
        put_u32(out, (uint32_t)trailer->cpu);
        put_u32(out, 0);
        put_u64(out, FIRST_ID);
    }
    const uint16_t size = (uint16_t)(out->size - start);
    if (!out->failed)
        memcpy(out->data + start + offsetof(struct perf_event_header, size), &size, sizeof size);
}

static void introduce_thread(struct perf_records *records, const struct trailer *who,
                             const char *comm)
{
    struct buffer *out = &records->out;
    uint32_t number = map_get(&records->thread_numbers, (uint32_t)who->tid, 0);
    if (number == MAP_MISSING) {
        number = (uint32_t)records->threads.count;
        if (!ARRAY_PUSH(&records->threads, (struct known_thread){who->pid, NULL}) ||
            !map_put(&records->thread_numbers, (uint32_t)who->tid, 0, number)) {
            out->failed = true;
            return;
        }
    }
    struct known_thread *known = &records->threads.items[number];
    if (known->pid != who->pid) { /* Only a fork makes perf forget a tid's process. */
        const size_t start = begin_record(out, PERF_RECORD_FORK, 0);
        const int32_t ids[] = {who->pid, who->pid, who->tid, who->pid};
        buffer_put(out, ids, sizeof ids);
        put_u64(out, who->time);
        end_record(out, start, who);
        *known = (struct known_thread){who->pid, NULL};
        if (who->pid == who->tid) {
            map_remove(&records->process_numbers, (uint32_t)who->pid, 0);
            records->replacements++;
        }
    }
    if (!comm || known->comm == comm)
        return;
    known->comm = comm;
    const size_t start = begin_record(out, PERF_RECORD_COMM, 0);
    put_u32(out, (uint32_t)who->pid);
    put_u32(out, (uint32_t)who->tid);
    put_padded(out, comm, COMM_LIMIT);
    end_record(out, start, who);
}

/* 1 if perf has yet to learn of it, 0 if it knows, -1 without memory. */
static int remember_mapping(struct perf_records *records, int32_t pid, struct known_mapping mapping)
{
    uint32_t number = map_get(&records->process_numbers, (uint32_t)pid, 0);
    if (number == MAP_MISSING) {
        number = (uint32_t)records->processes.count;
        if (!ARRAY_PUSH(&records->processes, (known_mappings){0}) ||
            !map_put(&records->process_numbers, (uint32_t)pid, 0, number))
            return -1;
    }
    known_mappings *mappings = &records->processes.items[number];
    ARRAY_FOR_EACH(known, mappings)
        if (known->start == mapping.start && known->size == mapping.size &&
            known->offset == mapping.offset && known->path == mapping.path)
            return 0;
    for (size_t i = mappings->count; pid != KERNEL_PID && i-- > 0;) {
        const struct known_mapping *known = &mappings->items[i];
        if (known->start - mapping.start < mapping.size ||
            mapping.start - known->start < known->size) {
            mappings->items[i] = mappings->items[--mappings->count];
            records->replacements++;
        }
    }
    return ARRAY_PUSH(mappings, mapping) ? 1 : -1;
}

static void write_mapping(struct buffer *out, const struct trailer *who, const struct frame *frame)
{
    const struct module_note *module = frame->module;
    const struct mapping_note *mapping = frame->mapping;
    const bool in_kernel = mapping->pid == KERNEL_PID;
    /* perf would refuse a file that lacks the id. */
    const size_t id_size =
        build_id_is_derived(module->build_id) ? 0 : MIN(module->build_id.size, PERF_BUILD_ID_SIZE);
    const size_t start =
        begin_record(out, PERF_RECORD_MMAP2,
                     (in_kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
                         (id_size ? MISC_MMAP_BUILD_ID : 0));
    put_u32(out, (uint32_t)(in_kernel ? KERNEL_PID : who->pid));
    put_u32(out, (uint32_t)(in_kernel ? 0 : who->tid));
    put_u64(out, mapping->start);
    put_u64(out, mapping->size);
    /* For the kernel, this is the address of the symbol that ends the name below. */
    put_u64(out, module->kind == MODULE_KERNEL ? mapping->start : in_kernel ? 0 : mapping->offset);
    buffer_put_fixed(out, id_size, 4);
    buffer_put(out, module->build_id.data, id_size);
    put_zeros(out, PERF_BUILD_ID_SIZE - id_size);
    put_u32(out, PROT_READ | PROT_EXEC);
    put_u32(out, MAP_PRIVATE);
    put_padded(out,
               module->kind == MODULE_KERNEL ? KERNEL_PATH "_text"
               : module->kind == MODULE_JIT  ? "//anon"
                                             : module->path,
               PATH_MAX - 1);
    end_record(out, start, who);
}

/* perf takes a program of the kernel's as one symbol with a mapping of its own. */
static void write_kernel_symbol(struct buffer *out, const struct trailer *who,
                                const struct frame *frame)
{
    const uint16_t kind_and_flags[] = {PERF_RECORD_KSYMBOL_TYPE_BPF, 0};
    const size_t start = begin_record(out, PERF_RECORD_KSYMBOL, 0);
    put_u64(out, frame->mapping->start);
    put_u32(out, (uint32_t)frame->mapping->size);
    buffer_put(out, kind_and_flags, sizeof kind_and_flags);
    put_padded(out, frame->raw_name ? frame->raw_name : frame->module->path, UINT8_MAX);
    end_record(out, start, who);
}

static void introduce_code(struct perf_records *records, const struct trailer *who,
                           struct call_stack *stack)
{
    if (!stack || stack->memo == records->replacements + 1)
        return;
    stack->memo = records->replacements + 1;
    for (uint32_t i = stack->depth; i-- > 0;) {
        const struct frame *frame = &stack->frames[i];
        if (!frame->function->dso || !frame->mapping || !frame->module)
            continue;
        const struct mapping_note *mapping = frame->mapping;
        const int is_new =
            remember_mapping(records, mapping->pid == KERNEL_PID ? KERNEL_PID : who->pid,
                             (struct known_mapping){mapping->start, mapping->size, mapping->offset,
                                                    frame->function->dso});
        records->out.failed |= is_new < 0;
        if (is_new > 0)
            (frame->module->kind == MODULE_BPF ? write_kernel_symbol : write_mapping)(&records->out,
                                                                                      who, frame);
    }
}

static void build_payload(struct buffer *payload, const struct sample *sample,
                          uint64_t tracepoint_id)
{
    const struct payload_fields origin = {sample->description, sample->values,
                                          sample->origin->stream->big_endian};
    payload_rebuild(payload, origin, HOST_IS_BIG_ENDIAN);
    const uint16_t type = (uint16_t)tracepoint_id;
    put_zeros(payload, sizeof type - MIN(sizeof type, payload->size));
    if (!payload->failed)
        memcpy(payload->data, &type, sizeof type);
    put_zeros(payload, 7 - (payload->size + sizeof(uint32_t) + 7) % 8);
}

static void put_callchain(struct buffer *out, const struct call_stack *stack, size_t room)
{
    const size_t depth = stack ? MIN(stack->depth, room / sizeof(uint64_t)) : 0;
    const size_t kernel_depth = stack ? MIN(stack->kernel_depth, depth) : 0;
    put_u64(out, depth + (kernel_depth > 0) + (depth > kernel_depth));
    for (size_t i = 0; i < depth; i++) {
        if (i == 0 || i == kernel_depth)
            put_u64(out, (uint64_t)(i < kernel_depth ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER));
        put_u64(out, stack->frames[i].address);
    }
}

void perf_records_add_sample(struct perf_records *records, const struct sample *sample,
                             const struct event_description *described, uint64_t id)
{
    struct buffer *out = &records->out;
    const struct trailer who = {sample->pid == NO_PID ? sample->tid : sample->pid, sample->tid,
                                sample->time, sample->cpu};
    if (who.tid != NO_PID)
        introduce_thread(records, &who, sample->comm);
    introduce_code(records, &who, sample->stack);
    const uint64_t type = perf_sample_type_of(described);
    buffer_clear(&records->payload);
    if (type & PERF_SAMPLE_RAW)
        build_payload(&records->payload, sample, described->config);
    out->failed |= records->payload.failed;

    const bool has_ip = sample->description->flags & (EVENT_HAS_IP | EVENT_HAS_STACK);
    const size_t start = begin_record(out, PERF_RECORD_SAMPLE,
                                      sample->in_kernel || !has_ip ? PERF_RECORD_MISC_KERNEL
                                                                   : PERF_RECORD_MISC_USER);
    put_u64(out, id);
    put_u64(out, has_ip ? sample->ip : 0);
    put_u32(out, (uint32_t)who.pid);
    put_u32(out, (uint32_t)who.tid);
    put_u64(out, who.time);
    if (type & PERF_SAMPLE_ADDR)
        put_u64(out, sample->address);
    put_u32(out, (uint32_t)who.cpu);
    put_u32(out, 0);
    put_u64(out, sample->period);
    if (type & PERF_SAMPLE_CALLCHAIN)
        put_callchain(out, sample->stack, UINT16_MAX - SAMPLE_OVERHEAD - records->payload.size);
    if (type & PERF_SAMPLE_RAW) {
        put_u32(out, (uint32_t)records->payload.size);
        buffer_put(out, records->payload.data, records->payload.size);
    }
    end_record(out, start, NULL);
}

void perf_records_add_loss(struct perf_records *records, const struct gap_note *gap, uint64_t time)
{
    const size_t start = begin_record(&records->out, PERF_RECORD_LOST, 0);
    put_u64(&records->out, FIRST_ID);
    put_u64(&records->out, gap->lost);
    end_record(&records->out, start, &(struct trailer){NO_PID, NO_PID, time, MAX(gap->cpu, 0)});
}

void perf_records_end_round(struct perf_records *records)
{
    end_record(&records->out, begin_record(&records->out, RECORD_FINISHED_ROUND, 0), NULL);
}
