#include "client/read/sample_key.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "client/cli/command.h"
#include "client/read/segment_state.h"
#include "lib/runtime/frame_address.h"

#define FIELD_PREFIX "field."

static const struct {
    const char *name;
    enum key_kind kind;
} named_keys[] = {
    {"host", KEY_HOST},
    {"recorder", KEY_RECORDER},
    {"event", KEY_EVENT},
    {"arch", KEY_ARCH},
    {"kernel", KEY_KERNEL},
    {"boot", KEY_BOOT},
    {"unit", KEY_UNIT},
    {"container", KEY_CONTAINER},
    {"pod", KEY_POD},
    {"cgroup", KEY_CGROUP},
    {"exe", KEY_EXE},
    {"build-id", KEY_BUILD_ID},
    {"comm", KEY_COMM},
    {"pid", KEY_PID},
    {"tid", KEY_TID},
    {"cpu", KEY_CPU},
    {"dso", KEY_DSO},
    {"symbol", KEY_SYMBOL},
    {"line", KEY_LINE},
    {"script", KEY_SCRIPT},
    {"parent", KEY_PARENT},
    {"ppid", KEY_PARENT_PID},
    {"command-line", KEY_COMMAND_LINE},
    {"runtime", KEY_RUNTIME},
    {"srcline", KEY_LINE},
    {"sym", KEY_SYMBOL},
    {"build_id", KEY_BUILD_ID},
    {"buildid", KEY_BUILD_ID},
};

static bool has_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 && text[strlen(prefix)];
}

static int unknown_key(const char *text, size_t length, struct error *error)
{
    return error_set(error, ERROR_USAGE,
                     "there is no key '%.*s'; use host, unit, container, pod, cgroup, exe, "
                     "script, parent, ppid, command-line, "
                     "build-id, comm, pid, tid, cpu, dso, symbol, line, runtime, recorder, "
                     "event, arch, "
                     "kernel, boot, label.NAME, or a field that 'perftape info' lists",
                     (int)length, text);
}

static int parse_field(struct sample_key *key, struct event *const *events, size_t event_count,
                       struct error *error)
{
    const char *name = key->name + (has_prefix(key->name, FIELD_PREFIX) ? strlen(FIELD_PREFIX) : 0);
    const size_t length = strcspn(name, "[");
    memcpy(key->field, name, length);
    if (name[length]) {
        char *end;
        key->element = strtoul(name + length + 1, &end, 10);
        if (end == name + length + 1 || strcmp(end, "]") != 0)
            return unknown_key(key->name, strlen(key->name), error);
    }
    for (size_t i = 0; i < event_count; i++) {
        const struct field *field = event_find_field(events[i]->description, key->field);
        if (field && field->type != FIELD_TEXT && field->place != FIELD_SCALAR && !name[length])
            return error_set(error, ERROR_USAGE, "%s is an array: choose an element, as %s[0]",
                             name, name);
        if (field)
            return 0;
    }
    return unknown_key(key->name, strlen(key->name), error);
}

int sample_key_parse(const char *text, size_t length, struct event *const *events,
                     size_t event_count, bool has_waits, struct sample_key *key,
                     struct error *error)
{
    for (; length > 0 && *text == ' '; length--)
        text++;
    while (length > 0 && text[length - 1] == ' ')
        length--;
    if (length >= KEY_MAX_NAME)
        return unknown_key(text, KEY_MAX_NAME, error);
    *key = (struct sample_key){.kind = KEY_FIELD};
    memcpy(key->name, text, length);
    for (size_t i = 0; i < COUNT_OF(named_keys); i++) {
        if (strcasecmp(key->name, named_keys[i].name) == 0) {
            key->kind = named_keys[i].kind;
            snprintf(key->name, sizeof key->name, "%s", named_keys[key->kind].name);
            return 0;
        }
    }
    const bool is_state = strcasecmp(key->name, "state") == 0;
    if (has_waits && (is_state || strcasecmp(key->name, "waker") == 0)) {
        *key = is_state ? (struct sample_key){KEY_STATE, "state", "", 0}
                        : (struct sample_key){KEY_WAKER, "waker", "", 0};
        return 0;
    }
    if (!has_prefix(key->name, STREAM_LABEL_PREFIX))
        return parse_field(key, events, event_count, error);
    key->kind = KEY_LABEL;
    memcpy(key->name, STREAM_LABEL_PREFIX, strlen(STREAM_LABEL_PREFIX));
    return 0;
}

static struct key_value text_value(const char *text, bool is_lasting)
{
    return (struct key_value){text ? VALUE_TEXT : VALUE_NONE, is_lasting, text, 0};
}

static struct key_value id_value(int32_t id)
{
    return id < 0 ? (struct key_value){0}
                  : (struct key_value){.type = VALUE_UNSIGNED, .number = (uint64_t)id};
}

static struct key_value field_value(const struct sample_key *key, const struct sample *sample)
{
    const struct field *field = event_find_field(sample->description, key->field);
    if (field && field->type == FIELD_TEXT)
        return text_value(field_text(field, sample->values), false);
    if (!field || key->element >= field_length(field, sample->values))
        return (struct key_value){0};
    return (struct key_value){.type = field->type == FIELD_SIGNED    ? VALUE_SIGNED
                                      : field->type == FIELD_POINTER ? VALUE_ADDRESS
                                                                     : VALUE_UNSIGNED,
                              .number = field_element(field, sample->values, key->element,
                                                      sample->origin->stream->big_endian)};
}

static struct key_value plain_value(const struct sample_key *key, const struct sample *sample)
{
    const struct process_info *process = sample->process;
    switch (key->kind) {
    case KEY_HOST:
        return text_value(sample->origin->host_name, true);
    case KEY_RECORDER:
        return text_value(sample->event->recorder, true);
    case KEY_EVENT:
        return text_value(sample->event->name, true);
    case KEY_ARCH:
        return text_value(sample->origin->stream->arch, false);
    case KEY_KERNEL:
        return text_value(sample->origin->stream->kernel, false);
    case KEY_BOOT:
        return text_value(sample->origin->stream->boot_id, false);
    case KEY_UNIT:
        return text_value(process->unit, true);
    case KEY_CONTAINER:
        return text_value(process->container, true);
    case KEY_POD:
        return text_value(process->pod, true);
    case KEY_CGROUP:
        return text_value(process->cgroup, true);
    case KEY_EXE:
        return text_value(process->script ? process->script : process->executable, true);
    case KEY_SCRIPT:
        return text_value(process->script, true);
    case KEY_COMMAND_LINE:
        return text_value(process->arguments, true);
    case KEY_PARENT:
        return text_value(process->parent, true);
    case KEY_PARENT_PID:
        return id_value(process->parent_pid > 0 ? (int32_t)process->parent_pid : NO_PID);
    case KEY_BUILD_ID:
        return text_value(process->build_id, true);
    case KEY_COMM:
        return text_value(sample->comm, true);
    case KEY_PID:
        return id_value(sample->pid);
    case KEY_TID:
        return id_value(sample->tid);
    case KEY_CPU:
        return id_value(sample->cpu);
    case KEY_LABEL:
        return text_value(stream_attribute(sample->origin->stream, key->name), false);
    default:
        return field_value(key, sample);
    }
}

int sample_leaf(const struct sample *sample, struct frame *leaf)
{
    *leaf = sample->stack ? sample->stack->frames[0] : (struct frame){0};
    if (sample->stack || !(sample->description->flags & (EVENT_HAS_IP | EVENT_HAS_STACK)) ||
        (!sample->in_kernel && sample->pid == NO_PID))
        return 0;
    if (sample->in_kernel)
        return segment_resolve(sample->segment, KERNEL_PID, sample->ip, sample->time, leaf);
    /* A runtime may have put one of its functions in the instruction's place. */
    const uint64_t unwound =
        sample->description->flags & EVENT_IS_UNWOUND
            ? segment_unwound_leaf(sample->segment, sample->cpu, sample->sequence)
            : 0;
    return segment_resolve(sample->segment, sample->pid,
                           is_runtime_address(unwound) ? unwound : sample->ip, sample->time, leaf);
}

int sample_key_value(const struct sample_key *key, const struct sample *sample,
                     struct key_value *value)
{
    if (key->kind != KEY_DSO && key->kind != KEY_SYMBOL && key->kind != KEY_LINE &&
        key->kind != KEY_RUNTIME) {
        *value = plain_value(key, sample);
        return 0;
    }
    struct frame leaf;
    if (sample_leaf(sample, &leaf) < 0)
        return -ENOMEM;
    if (!leaf.function)
        *value = (struct key_value){0};
    else if (key->kind == KEY_RUNTIME)
        *value = lasting_text(leaf.function->runtime);
    else if (key->kind == KEY_LINE)
        *value = lasting_text(leaf.lines ? leaf.lines->items[0].place : NULL);
    else
        *value = lasting_text(key->kind == KEY_DSO ? leaf.function->dso
                                                   : function_title(frame_function(&leaf, 0)));
    return 0;
}

const char *key_value_text(const struct key_value *value, char digits[KEY_NUMBER_SIZE])
{
    if (value->type == VALUE_NONE || value->type == VALUE_TEXT)
        return value->text ? value->text : "";
    if (value->type == VALUE_SIGNED)
        snprintf(digits, KEY_NUMBER_SIZE, "%" PRId64, (int64_t)value->number);
    else
        snprintf(digits, KEY_NUMBER_SIZE, value->type == VALUE_ADDRESS ? "0x%" PRIx64 : "%" PRIu64,
                 value->number);
    return digits;
}
