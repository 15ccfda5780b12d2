#include "daemon/process_events/hit.h"

#include <stdio.h>
#include <unistd.h>

#include "lib/format/process_events.h"
#include "lib/process/script.h"

#define PATH_SIZE 448
#define WORD_SIZE 12

/* The payloads of the samples. */

struct victim {
    int32_t tid;
    int32_t pid;
    char comm[HIT_NAME_SIZE];
};

struct oom_kill {
    struct victim victim;
    uint64_t limit;
    char limit_of[WORD_SIZE];
    char victim_cgroup[PATH_SIZE];
    char limit_cgroup[PATH_SIZE];
};

struct signal {
    struct victim victim;
    int32_t signal;
    char effect[WORD_SIZE];
    char sent_by[WORD_SIZE];
};

struct exec {
    int32_t parent_pid;
    char filename[HIT_PART_SIZE];
    char arguments[HIT_ARGUMENTS_SIZE + 1];
};

_Static_assert(sizeof(struct oom_kill) <= TRANSLATION_SIZE &&
                   sizeof(struct exec) <= TRANSLATION_SIZE,
               "a payload is built in the lane's scratch space");

struct field_row {
    enum hit_kind kind;
    const char *name;
    enum field_type type;
    enum field_role role;
    uint32_t offset;
    uint32_t size;
};

#define PLACE(type, member) offsetof(struct type, member), sizeof(((struct type *)0)->member)
#define VICTIM_FIELDS(kind)                                                                        \
    {kind, "victim_pid", FIELD_SIGNED, ROLE_BY_KEY, PLACE(victim, pid)},                           \
        {kind, "victim_tid", FIELD_SIGNED, ROLE_OTHER_THREAD, PLACE(victim, tid)},                 \
    {                                                                                              \
        kind, "victim_comm", FIELD_TEXT, ROLE_BY_KEY, PLACE(victim, comm)                          \
    }

static const struct field_row fields[] = {
    VICTIM_FIELDS(HIT_OOM_KILL),
    {HIT_OOM_KILL, "victim_cgroup", FIELD_TEXT, ROLE_BY_KEY, PLACE(oom_kill, victim_cgroup)},
    {HIT_OOM_KILL, "limit_of", FIELD_TEXT, ROLE_BY_KEY, PLACE(oom_kill, limit_of)},
    {HIT_OOM_KILL, "limit_cgroup", FIELD_TEXT, ROLE_BY_KEY, PLACE(oom_kill, limit_cgroup)},
    {HIT_OOM_KILL, "limit", FIELD_UNSIGNED, ROLE_BY_KEY, PLACE(oom_kill, limit)},
    VICTIM_FIELDS(HIT_SIGNAL),
    {HIT_SIGNAL, "signal", FIELD_SIGNED, ROLE_BY_KEY, PLACE(signal, signal)},
    {HIT_SIGNAL, "effect", FIELD_TEXT, ROLE_BY_KEY, PLACE(signal, effect)},
    {HIT_SIGNAL, "sent_by", FIELD_TEXT, ROLE_BY_KEY, PLACE(signal, sent_by)},
    {HIT_EXEC, "filename", FIELD_TEXT, ROLE_BY_KEY, PLACE(exec, filename)},
    {HIT_EXEC, "parent_pid", FIELD_SIGNED, ROLE_BY_KEY, PLACE(exec, parent_pid)},
    {HIT_EXEC, "arguments", FIELD_TEXT, ROLE_BY_KEY, PLACE(exec, arguments)},
};

int hit_describe(enum hit_kind kind, bool has_arguments, struct event_description *event,
                 struct error *error)
{
    static const char *const names[] = {[HIT_OOM_KILL] = PROCESS_EVENT_OOM_KILL,
                                        [HIT_SIGNAL] = PROCESS_EVENT_SIGNAL,
                                        [HIT_EXEC] = PROCESS_EVENT_EXEC};
    int result = (event->name = strdup(names[kind])) ? 0 : error_no_memory(error);
    for (const struct field_row *row = fields; row < fields + COUNT_OF(fields) && result == 0;
         row++) {
        if (row->kind != kind || (!has_arguments && strcmp(row->name, "arguments") == 0))
            continue;
        const bool is_text = row->type == FIELD_TEXT;
        char name[32];
        snprintf(name, sizeof name, "%s", row->name);
        const struct field field = {.name = name,
                                    .type = row->type,
                                    .place = is_text ? FIELD_ARRAY : FIELD_SCALAR,
                                    .role = row->role,
                                    .offset = row->offset,
                                    .size = row->size,
                                    .element_size = is_text ? 1 : row->size};
        result = event_add_field(event, &field, error);
    }
    return result;
}

/* A ring aligns a payload only to four bytes. */
static bool copy_hit(struct bytes payload, struct process_hit *hit)
{
    const size_t head = offsetof(struct process_hit, text);
    if (payload.size < head)
        return false;
    memcpy(hit, payload.data, MIN(payload.size, sizeof *hit));
    return hit->text_size <= MIN(payload.size - head, HIT_TEXT_SIZE);
}

static struct bytes part_of(const struct process_hit *hit, enum hit_text which)
{
    const size_t start = hit->starts[which], end = hit->ends[which];
    return start < end && end <= hit->text_size
               ? (struct bytes){(const uint8_t *)hit->text + start, end - start}
               : (struct bytes){0};
}

static const char *text_of(const struct process_hit *hit, enum hit_text which)
{
    const struct bytes part = part_of(hit, which);
    return part.size > 0 && part.data[part.size - 1] == '\0' ? (const char *)part.data : "";
}

/* Leaves it empty if the cgroup does not apply, or is too long. */
static void put_cgroup(const struct process_hit *hit, enum hit_text which, char *path,
                       size_t capacity)
{
    const struct bytes names = part_of(hit, which);
    const size_t size = names.size;
    path[0] = '\0';
    if (size == 0 || size > capacity || names.data[size - 1] || (size > 1 && names.data[size - 2]))
        return;
    strcpy(path, "/");
    if (size > 1)
        path[size - 1] = '\0';
    for (size_t at = 0; at + 1 < size;) {
        const size_t length = strlen((const char *)names.data + at);
        char *place = path + (size - 1 - at) - (length + 1);
        *place = '/';
        memcpy(place + 1, names.data + at, length);
        at += length + 1;
    }
}

static struct victim victim_of(const struct process_hit *hit)
{
    struct victim victim = {hit->tid, hit->pid, ""};
    memcpy(victim.comm, hit->comm, strnlen(hit->comm, HIT_NAME_SIZE - 1));
    return victim;
}

static size_t put_oom_kill(const struct process_hit *hit, uint8_t *scratch)
{
    struct oom_kill kill = {victim_of(hit), hit->limit * (uint64_t)getpagesize(), "", "", ""};
    snprintf(kill.limit_of, WORD_SIZE, "%s",
             hit->flags & HIT_LIMIT_OF_CGROUP ? "cgroup"
             : hit->flags & HIT_LIMIT_OF_HOST ? "host"
                                              : "");
    put_cgroup(hit, HIT_MEMORY_CGROUP, kill.victim_cgroup, PATH_SIZE);
    put_cgroup(hit, HIT_LIMIT_CGROUP, kill.limit_cgroup, PATH_SIZE);
    memcpy(scratch, &kill, sizeof kill);
    return sizeof kill;
}

static size_t put_signal(const struct process_hit *hit, uint8_t *scratch)
{
    struct signal signal = {victim_of(hit), (int32_t)hit->signal, "", ""};
    snprintf(signal.effect, WORD_SIZE, "%s",
             hit->flags & HIT_STOPS       ? "stop"
             : hit->flags & HIT_CONTINUES ? "continue"
                                          : "kill");
    snprintf(signal.sent_by, WORD_SIZE, "%s",
             hit->flags & HIT_BY_KERNEL    ? "kernel"
             : hit->flags & HIT_BY_PROCESS ? "process"
                                           : "");
    memcpy(scratch, &signal, sizeof signal);
    return sizeof signal;
}

static size_t put_exec(const struct process_hit *hit, bool has_arguments, uint8_t *scratch)
{
    struct exec exec = {.parent_pid = hit->other_pid};
    snprintf(exec.filename, sizeof exec.filename, "%s", text_of(hit, HIT_FILENAME));
    if (has_arguments)
        arguments_join(part_of(hit, HIT_ARGUMENTS), exec.arguments, sizeof exec.arguments);
    memcpy(scratch, &exec, sizeof exec);
    return sizeof exec;
}

bool hit_translate(enum hit_kind kind, bool has_arguments, struct stored_sample *sample,
                   uint8_t *scratch)
{
    struct process_hit hit;
    if (kind == HIT_MOVE || !copy_hit(sample->payload, &hit) || hit.flags & HIT_IS_SHED)
        return false;
    /* A signal may have been seen only when it arrived. */
    if (kind == HIT_SIGNAL && hit.flags & HIT_BY_PROCESS) {
        sample->pid = hit.other_pid;
        sample->tid = hit.other_tid;
    }
    const size_t size = kind == HIT_OOM_KILL ? put_oom_kill(&hit, scratch)
                        : kind == HIT_SIGNAL ? put_signal(&hit, scratch)
                                             : put_exec(&hit, has_arguments, scratch);
    sample->payload = (struct bytes){scratch, size};
    return true;
}

static const char *script_of(const struct process_hit *hit)
{
    const char *filename = text_of(hit, HIT_FILENAME);
    if (strcmp(filename, text_of(hit, HIT_INTERPRETER)) != 0)
        return filename;
    return script_is_interpreter(filename) ? script_find(part_of(hit, HIT_ARGUMENTS)) : NULL;
}

void hit_tell(enum hit_kind kind, bool has_arguments, const struct stored_sample *sample,
              process_record_sink *sink, void *context)
{
    struct process_hit hit;
    if ((kind != HIT_EXEC && kind != HIT_MOVE) || !copy_hit(sample->payload, &hit))
        return;
    struct process_record record = {.time = sample->time, .pid = hit.pid, .tid = hit.tid};
    char text[HIT_TEXT_SIZE + 2];

    put_cgroup(&hit, HIT_CPU_CGROUP, text, sizeof text / 2);
    const size_t length = strlen(text);
    text[length] = OLD_CGROUPS_SEPARATOR;
    put_cgroup(&hit, HIT_MEMORY_CGROUP, text + length + 1, sizeof text / 2);
    record.type = PROCESS_OLD_CGROUPS;
    record.text = text;
    if (strlen(text) > 1)
        sink(context, &record);
    if (kind == HIT_MOVE)
        return;

    const char *script = script_of(&hit);
    record.type = PROCESS_SCRIPT;
    record.text = script ? script : "";
    if (script || script_is_interpreter(text_of(&hit, HIT_FILENAME)))
        sink(context, &record);
    if (!has_arguments)
        return;
    arguments_join(part_of(&hit, HIT_ARGUMENTS), text, sizeof text);
    record.type = PROCESS_ARGUMENTS;
    record.text = text;
    sink(context, &record);
}
