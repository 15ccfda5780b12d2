/* perftape dump: every sample, in order of time. */
#include <inttypes.h>

#include "client/cli/text.h"
#include "client/read/fields.h"
#include "client/read/names.h"
#include "client/read/reader.h"
#include "client/threads/waits.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/escape.h"
#include "lib/base/quantity.h"
#include "lib/format/context.h"

struct dump_options {
    bool ref_stacks;
    bool no_stacks;
    bool readings;
    bool waits;
};

struct dump {
    const struct dump_options *options;
    bool utc;
    bool shows_host;
    bool is_json;
    const struct wait *wait; /* whose sample is being printed; or NULL */
    struct json_writer json;
    struct buffer line;
};

static bool shows_stack(const struct dump *dump, const struct sample *sample)
{
    return sample->stack && !dump->options->no_stacks &&
           (sample->description->flags & EVENT_HAS_STACK || sample->is_stack_borrowed);
}

static bool has_ip(const struct sample *sample)
{
    return sample->description->flags & (EVENT_HAS_IP | EVENT_HAS_STACK);
}

static const char *counted_name(const struct sample *sample, uint32_t index)
{
    return sample->origin->events[sample->description->first_counted + index]->name;
}

static void put_line(struct json_writer *json, const struct code_line *line)
{
    json_put_text(json, "file", line->file);
    if (line->number > 0)
        json_put_unsigned(json, "line", line->number);
}

static void put_lines(struct json_writer *json, const struct frame *frame)
{
    const size_t count = frame_inlined_count(frame);
    if (frame->lines)
        put_line(json, &frame->lines->items[count]);
    if (count == 0)
        return;
    json_begin_array(json, "inlined");
    for (const struct code_line *line = frame->lines->items; line < frame->lines->items + count;
         line++) {
        json_begin_object(json, NULL);
        json_put_text(json, "symbol", line->inlined->name);
        if (line->inlined->runtime)
            json_put_text(json, "runtime", line->inlined->runtime);
        put_line(json, line);
        json_end_object(json);
    }
    json_end_array(json);
}

/* Code without a name keeps what --symbols needs to give it one. */
static void put_frame(struct json_writer *json, uint64_t address, const struct frame *frame)
{
    json_put_address(json, "ip", address);
    json_put_text(json, "symbol", frame->function->name);
    json_put_text(json, "dso", frame->function->dso);
    if (frame->function->runtime)
        json_put_text(json, "runtime", frame->function->runtime);
    put_lines(json, frame);
    if (frame->function->label)
        json_put_address(json, "function_offset", frame->symbol_offset);
    if (frame->function->name || !frame->module || frame->module->build_id.size == 0)
        return;
    char build_id[BUILD_ID_TEXT_SIZE];
    names_format_build_id(frame->module->build_id, build_id);
    json_put_text(json, "build_id", build_id);
    json_put_address(json, "offset", frame->offset);
}

static void put_stack(struct json_writer *json, const struct sample *sample)
{
    json_begin_array(json, "stack");
    for (uint32_t i = 0; i < sample->stack->depth; i++) {
        json_begin_object(json, NULL);
        put_frame(json, sample->stack->frames[i].address, &sample->stack->frames[i]);
        json_end_object(json);
    }
    json_end_array(json);
    if (sample->stack->is_cut)
        json_put_bool(json, "stack_truncated", true);
    if (sample->is_stack_borrowed)
        json_put_bool(json, "stack_borrowed", true);
}

static void put_id(struct json_writer *json, const char *key, int32_t id)
{
    if (id >= 0)
        json_put_signed(json, key, id);
}

static void put_wait(struct json_writer *json, const struct wait *wait)
{
    json_begin_object(json, "wait");
    json_put_unsigned(json, "began", wait->began);
    json_put_wall(json, "wall_began", segment_wall(wait->sample->segment, wait->began));
    json_put_unsigned(json, "from", wait->from);
    json_put_unsigned(json, "until", wait->until);
    json_put_unsigned(json, "blocked", wait->blocked);
    json_put_unsigned(json, "runnable", wait->runnable);
    json_put_bool(json, "open", wait->is_open);
    json_end_object(json);
}

static int put_sample(void *context, const struct sample *sample, struct error *error)
{
    struct dump *dump = context;
    struct json_writer *json = &dump->json;
    const struct event_description *description = sample->description;
    json_begin_object(json, NULL);
    json_put_text(json, "event", sample->event->name);
    put_id(json, "cpu", sample->cpu);
    put_id(json, "pid", sample->pid);
    put_id(json, "tid", sample->tid);
    json_put_text(json, "comm", sample->comm);
    json_put_unsigned(json, "period", sample->period);
    json_put_unsigned(json, "time", sample->time);
    json_put_unsigned(json, "time_min", sample->time_min);
    json_put_unsigned(json, "time_max", sample->time_max);
    json_put_bool(json, "exact", sample->is_exact);
    if (sample->is_ambiguous)
        json_put_bool(json, "ambiguous", true);
    json_put_wall(json, "wall", sample->wall);
    json_put_text(json, "host", sample->origin->host_name);
    json_put_text(json, "recorder", sample->event->recorder);
    json_put_unsigned(json, "sequence", sample->sequence);
    json_put_text(json, "cgroup", sample->process->cgroup);
    json_put_text(json, "script", sample->process->script);
    if (sample->process->cpu_cgroup != sample->process->cgroup)
        json_put_text(json, "cpu_cgroup", sample->process->cpu_cgroup);
    if (sample->process->memory_cgroup != sample->process->cgroup)
        json_put_text(json, "memory_cgroup", sample->process->memory_cgroup);
    if (has_ip(sample))
        put_frame(json, sample->ip, &sample->stack->frames[0]);
    if (description->flags & EVENT_HAS_ADDRESS)
        json_put_address(json, "addr", sample->address);
    if (shows_stack(dump, sample))
        put_stack(json, sample);
    if (description->fields.count > 0)
        fields_put_json(json, sample);
    if (dump->wait)
        put_wait(json, dump->wait);
    if (description->counted > 0) {
        json_begin_object(json, "counts");
        for (uint32_t i = 0; i < description->counted; i++)
            json_put_unsigned(json, counted_name(sample, i), sample->counts[i]);
        json_end_object(json);
    }
    json_end_object(json);
    return json->pending.failed ? error_no_memory(error) : ferror(stdout) ? READ_STOP : 0;
}

static void add_text(struct buffer *line, const char *before, const char *text)
{
    buffer_put(line, before, strlen(before));
    escape_text(line, text, ESCAPE_TERMINAL);
}

static void add_frame(struct buffer *line, const struct frame *frame)
{
    const struct function *function = frame->function;
    buffer_printf(line, " %" PRIx64, frame->address);
    add_text(line, " ", function->name ? function->name : "[unknown]");
    if (function->name && !function->runtime)
        buffer_printf(line, "+0x%" PRIx64, frame->offset - frame->symbol_offset);
    if (!function->dso)
        return;
    add_text(line, " (", function->dso);
    if (!function->name)
        buffer_printf(line, "+0x%" PRIx64, frame->offset);
    buffer_put_byte(line, ')');
    const char *place = frame->lines ? frame->lines->items[frame_inlined_count(frame)].place : NULL;
    if (place)
        add_text(line, " ", place);
}

static void add_inlined(struct buffer *line, const struct frame *frame)
{
    for (size_t i = 0; i < frame_inlined_count(frame); i++) {
        const struct code_line *inlined = &frame->lines->items[i];
        buffer_printf(line, "\n        %" PRIx64, frame->address);
        add_text(line, " ", inlined->inlined->name);
        add_text(line, inlined->place ? " (inlined) " : " (inlined)",
                 inlined->place ? inlined->place : "");
    }
}

static void add_field(struct buffer *line, const struct sample *sample, const struct field *field)
{
    add_text(line, " ", field->name);
    if (field->type == FIELD_TEXT) {
        add_text(line, "=", field_text(field, sample->values));
        return;
    }
    const bool is_array = field->place != FIELD_SCALAR;
    buffer_printf(line, is_array ? "=[" : "=");
    for (size_t i = 0; i < field_length(field, sample->values); i++) {
        const uint64_t value =
            field_element(field, sample->values, i, sample->origin->stream->big_endian);
        const bool is_address = field->type == FIELD_POINTER || (is_array && value > UINT32_MAX);
        if (field->type == FIELD_SIGNED)
            buffer_printf(line, "%s%" PRId64, i ? "," : "", (int64_t)value);
        else
            buffer_printf(line, is_address ? "%s0x%" PRIx64 : "%s%" PRIu64, i ? "," : "", value);
    }
    if (is_array)
        buffer_put_byte(line, ']');
}

static void add_place(struct dump *dump, const struct sample *sample)
{
    struct buffer *line = &dump->line;
    buffer_printf(line, "%c%s", sample->is_exact ? ' ' : '~',
                  text_time(sample->wall, 9, dump->utc).text);
    const uint64_t doubt = MAX(sample->time - sample->time_min, sample->time_max - sample->time);
    buffer_printf(line, " %s%-8s", sample->is_exact ? " " : "±",
                  sample->is_exact ? "" : quantity_duration(doubt).text);
    if (dump->shows_host)
        add_text(line, " ", sample->origin->host_name);
    if (sample->cpu != NO_CPU)
        buffer_printf(line, " [%03" PRId32 "]", sample->cpu);
    add_text(line, " ", sample->comm ? sample->comm : "[unknown]");
    if (sample->pid != NO_PID)
        buffer_printf(line, " %" PRId32 "/%" PRId32, sample->pid, sample->tid);
    else if (sample->tid != NO_PID)
        buffer_printf(line, " ?/%" PRId32, sample->tid);
    if (sample->is_ambiguous)
        buffer_printf(line, " (ambiguous)");
}

static int print_sample(void *context, const struct sample *sample, struct error *error)
{
    struct dump *dump = context;
    struct buffer *line = &dump->line;
    buffer_clear(line);
    add_place(dump, sample);
    add_text(line, " ", sample->event->label);
    buffer_put_byte(line, ':');
    if (sample->period != 1)
        buffer_printf(line, " period=%" PRIu64, sample->period);
    if (sample->description->flags & EVENT_HAS_ADDRESS)
        buffer_printf(line, " addr=0x%" PRIx64, sample->address);
    ARRAY_FOR_EACH(field, &sample->description->fields)
        if (!field_is_common(field))
            add_field(line, sample, field);
    for (uint32_t i = 0; i < sample->description->counted; i++) {
        add_text(line, " ", counted_name(sample, i));
        buffer_printf(line, "=%" PRIu64, sample->counts[i]);
    }
    if (dump->wait && dump->wait->is_open)
        buffer_printf(line, " (still waiting)");
    if (shows_stack(dump, sample)) {
        buffer_printf(line, "%s", sample->is_stack_borrowed ? " (borrowed stack)" : "");
        for (uint32_t i = 0; i < sample->stack->depth; i++) {
            add_inlined(line, &sample->stack->frames[i]);
            buffer_printf(line, "\n       ");
            add_frame(line, &sample->stack->frames[i]);
        }
        buffer_printf(line, "%s", sample->stack->is_cut ? "\n        (truncated)" : "");
    } else if (has_ip(sample)) {
        add_frame(line, &sample->stack->frames[0]);
    }
    buffer_put_byte(line, '\n');
    if (line->failed)
        return error_no_memory(error);
    return fwrite(line->data, line->size, 1, stdout) == 1 ? 0 : READ_STOP;
}

static void put_reading(struct json_writer *json, const struct segment *segment,
                        const struct event *event, const struct reading_note *reading)
{
    json_begin_object(json, NULL);
    json_put_text(json, "event", event->name);
    put_id(json, "cpu", reading->cpu);
    json_put_text(json, context_subject_is_cgroup(reading->subject) ? "cgroup" : "disk",
                  reading->subject);
    json_put_unsigned(json, event->description->flags & EVENT_IS_GAUGE ? "level" : "value",
                      reading->value);
    if (!(event->description->flags & EVENT_IS_CONTEXT)) {
        json_put_unsigned(json, "enabled", reading->enabled);
        json_put_unsigned(json, "running", reading->running);
    }
    json_put_unsigned(json, "from", reading->from);
    json_put_unsigned(json, "until", reading->until);
    json_put_wall(json, "wall_from", segment_wall(segment, reading->from));
    json_put_wall(json, "wall_until", segment_wall(segment, reading->until));
    json_put_text(json, "host", segment->origin->host_name);
    json_put_text(json, "recorder", event->recorder);
    json_end_object(json);
}

static void add_reading(struct dump *dump, const struct segment *segment, const struct event *event,
                        const struct reading_note *reading)
{
    struct buffer *line = &dump->line;
    buffer_printf(line, " %s +%-8s",
                  text_time(segment_wall(segment, reading->from), 3, dump->utc).text,
                  quantity_duration(time_subtract(reading->until, reading->from)).text);
    if (dump->shows_host)
        add_text(line, " ", segment->origin->host_name);
    if (reading->cpu != NO_CPU)
        buffer_printf(line, " [%03" PRId32 "]", reading->cpu);
    add_text(line, " ", event->label);
    buffer_printf(line, ": %s=%" PRIu64,
                  event->description->flags & EVENT_IS_GAUGE ? "level" : "value", reading->value);
    if (reading->running < reading->enabled)
        buffer_printf(line, " enabled=%" PRIu64 " running=%" PRIu64, reading->enabled,
                      reading->running);
    if (reading->subject)
        add_text(line, " ", reading->subject);
    buffer_put_byte(line, '\n');
}

static int print_reading(void *context, const struct segment *segment, const struct note *note,
                         struct error *error)
{
    struct dump *dump = context;
    if (note->type != NOTE_READING || !segment->origin->events[note->reading.event]->is_selected)
        return 0;
    const struct event *event = segment->origin->events[note->reading.event];
    buffer_clear(&dump->line);
    if (dump->is_json)
        put_reading(&dump->json, segment, event, &note->reading);
    else
        add_reading(dump, segment, event, &note->reading);
    if (dump->line.failed || dump->json.pending.failed)
        return error_no_memory(error);
    if (dump->line.size > 0)
        fwrite(dump->line.data, dump->line.size, 1, stdout);
    return ferror(stdout) ? READ_STOP : 0;
}

static int print_wait(void *context, const struct wait *wait, struct error *error)
{
    struct dump *dump = context;
    dump->wait = wait;
    return dump->is_json ? put_sample(dump, wait->sample, error)
                         : print_sample(dump, wait->sample, error);
}

static int print_waits(struct reader *reader, struct dump *dump, struct error *error)
{
    CLEANUP(waits_free_pointer) struct waits *waits = NULL;
    const int result = waits_new(reader, READ_STACKS | READ_ORDERED_BY_BOOT,
                                 (struct wait_visitor){dump, print_wait}, &waits, error);
    return result < 0 ? result : waits_read(waits, error);
}

/* Whoever names only counters wants their readings. */
static bool names_only_counters(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count; i++)
        if (events[i]->is_selected && !(events[i]->description->flags & EVENT_IS_COUNTER))
            return false;
    return reader_selection(reader)->events.count > 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    int result = reader_open(invocation, &reader, error);
    if (result < 0)
        return result;
    struct dump dump = {.options = invocation->options, .utc = invocation->utc, .json.out = stdout};
    size_t count;
    struct origin *const *origins = reader_origins(reader, &count);
    for (size_t i = 0; i < count; i++)
        dump.shows_host |= origins[i]->host > 0;

    const struct consumer consumer = {
        .flags = READ_ORDERED | READ_STACKS | (dump.options->ref_stacks ? READ_BORROWED_STACKS : 0),
        .context = &dump,
        .sample = invocation->json ? put_sample : print_sample};
    const struct consumer of_readings = {
        .flags = READ_ORDERED, .context = &dump, .note = print_reading};
    dump.is_json = invocation->json;
    const bool wants_readings = dump.options->readings || names_only_counters(reader);
    result = dump.options->waits
                 ? print_waits(reader, &dump, error)
                 : reader_read(reader, wants_readings ? &of_readings : &consumer, error);
    json_writer_finish(&dump.json);
    buffer_free(&dump.line);
    if (result == 0)
        reader_print_gaps(reader, invocation->json ? stderr : stdout);
    return result;
}

static const struct command_option options[] = {
    {"ref-stacks", 0, OPTION_FLAG, offsetof(struct dump_options, ref_stacks), NULL,
     "lend the reference's stacks to events without any"},
    {"no-stacks", 0, OPTION_FLAG, offsetof(struct dump_options, no_stacks), NULL,
     "leave stacks out"},
    {"readings", 0, OPTION_FLAG, offsetof(struct dump_options, readings), NULL,
     "print the readings of counters, and no samples"},
    {"waits", 0, OPTION_FLAG, offsetof(struct dump_options, waits), NULL,
     "print each wait that overlaps the window, open ones too"},
    {0},
};

const struct command command_dump = {
    .name = "dump",
    .summary = "print every sample, in order of time",
    .usage = "[FILE|DIRECTORY]...",
    .description = "A time that begins with ~ is an estimate, and is followed by how far off it\n"
                   "can be. With --json each line is one sample.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct dump_options),
    .run = run,
};
