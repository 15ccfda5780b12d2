#include "lib/format/note.h"

#include <errno.h>

#include "lib/base/array.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"
#include "lib/format/member.h"

/* A block of the smallest notes must not cost a reader far more than its size. */
enum {
    MAX_NOTES = 1 << 20
};

/* A difference is in pages if it can be, as those of mappings are. */
enum {
    NUMBER_WHOLE = 2,
    NUMBER_FIRST_DIFFERENCE,
    PAGE = 4096,
};

#define OF(name) MEMBER(struct note, name)

/* The order of each row is the format. New members go at the end. */
static const struct member members[NOTE_TYPE_END][NOTE_MAX_FIELDS] = {
    [NOTE_GAP] = {OF(gap.cause), OF(gap.from), OF(gap.until), OF(gap.cpu), OF(gap.event),
                  OF(gap.lost), OF(gap.certainty)},
    [NOTE_THREAD] = {OF(thread.tid), OF(thread.pid), OF(thread.from), OF(thread.until),
                     OF(thread.began_by), OF(thread.ended_by), OF(thread.comm)},
    [NOTE_PROCESS] = {OF(process.pid), OF(process.parent), OF(process.from), OF(process.until),
                      OF(process.executable), OF(process.cgroup), OF(process.cpu_cgroup),
                      OF(process.memory_cgroup), OF(process.script), OF(process.parent_name),
                      OF(process.arguments)},
    [NOTE_MODULE] = {OF(module.id), OF(module.kind), OF(module.path), OF(module.build_id)},
    [NOTE_MAPPING] = {OF(mapping.pid), OF(mapping.from), OF(mapping.until), OF(mapping.start),
                      OF(mapping.size), OF(mapping.offset), OF(mapping.module)},
    [NOTE_SYMBOL] = {OF(symbol.module), OF(symbol.offset), OF(symbol.size), OF(symbol.from),
                     OF(symbol.name)},
    [NOTE_FRAME] = {OF(frame.id), OF(frame.caller), OF(frame.address)},
    [NOTE_UNWOUND] = {OF(unwound.cpu), OF(unwound.sequence), OF(unwound.leaf),
                      OF(unwound.is_truncated)},
    [NOTE_READING] = {OF(reading.event), OF(reading.cpu), OF(reading.from), OF(reading.until),
                      OF(reading.value), OF(reading.enabled), OF(reading.running)},
    [NOTE_MARK] = {OF(mark.time), OF(mark.from), OF(mark.until), OF(mark.is_automatic),
                   OF(mark.name), OF(mark.id), OF(mark.text)},
    [NOTE_TRACE] = {OF(trace.event), OF(trace.cpu), OF(trace.tid), OF(trace.from), OF(trace.until),
                    OF(trace.position), OF(trace.data)},
    [NOTE_CODE] = {OF(code.module), OF(code.offset), OF(code.data)},
    [NOTE_CLOCK] = {OF(clock.time), OF(clock.ticks)},
    [NOTE_ESTIMATE] = {OF(estimate.cpu), OF(estimate.sequence), OF(estimate.count),
                       OF(estimate.time), OF(estimate.step)},
    [NOTE_BOUNDS] = {OF(bounds.module), OF(bounds.offset), OF(bounds.size)},
    [NOTE_TEXT] = {OF(text.module), OF(text.id), OF(text.text)},
    [NOTE_SOURCE] = {OF(source.module), OF(source.offset), OF(source.size), OF(source.chain),
                     OF(source.monitors)},
    [NOTE_SUBJECT] = {OF(subject.id), OF(subject.name)},
    [NOTE_CONTEXT] = {OF(reading.event), OF(reading.subject_id), OF(reading.from),
                      OF(reading.until), OF(reading.value)},
    [NOTE_REMARK] = {OF(remark.pid), OF(remark.from), OF(remark.text)},
    [NOTE_WAIT] = {OF(wait.event), OF(wait.pid), OF(wait.tid), OF(wait.cpu), OF(wait.began),
                   OF(wait.woken), OF(wait.seen), OF(wait.state), OF(wait.is_older),
                   OF(wait.holder_tid), OF(wait.sequence), OF(wait.kernel_stack)},
};

struct column {
    struct buffer data;
    uint64_t previous;
};

struct note_columns {
    struct column columns[NOTE_TYPE_END][NOTE_MAX_FIELDS];
    size_t counts[NOTE_TYPE_END];
    uint64_t time_min;
    uint64_t time_max;
};

static size_t member_count(enum note_type type)
{
    size_t count = 0;
    while (count < NOTE_MAX_FIELDS && members[type][count].kind != MEMBER_END)
        count++;
    return count;
}

/* Zero and all ones mean "none" and "never", and would spoil the differences around them. */
static void put_number(struct column *column, uint64_t number)
{
    const uint64_t difference = number - column->previous;
    const uint64_t code = zigzag_encode(difference);
    if (number == 0 || number == UINT64_MAX) {
        buffer_put_byte(&column->data, number != 0);
        return;
    }
    if (code >> 62) {
        buffer_put_byte(&column->data, NUMBER_WHOLE);
        buffer_put_varint(&column->data, number);
    } else if (difference != 0 && difference % PAGE == 0) {
        buffer_put_varint(&column->data,
                          NUMBER_FIRST_DIFFERENCE + 2 * (code / (2 * PAGE) * 2 + code % 2) + 1);
    } else {
        buffer_put_varint(&column->data, NUMBER_FIRST_DIFFERENCE + 2 * code);
    }
    column->previous = number;
}

static uint64_t get_number(struct cursor *column, uint64_t *previous)
{
    const uint64_t code = cursor_varint(column);
    if (code < NUMBER_WHOLE)
        return 0 - code;
    if (code == NUMBER_WHOLE)
        return *previous = cursor_varint(column);
    const uint64_t step = code - NUMBER_FIRST_DIFFERENCE;
    return *previous += zigzag_decode(step / 2) * (step % 2 ? PAGE : 1);
}

static void put_member(struct column *column, const struct member *member, const struct note *note)
{
    if (member->kind == MEMBER_TEXT) {
        const char *text = *(const char *const *)member_of(member, note);
        buffer_put(&column->data, text, text ? strnlen(text, NOTE_MAX_TEXT) : 0);
        buffer_put_byte(&column->data, 0);
    } else if (member->kind == MEMBER_BYTES) {
        const struct bytes *bytes = member_of(member, note);
        buffer_put_sized(&column->data, bytes->data, bytes->size);
    } else {
        put_number(column, member_number(member, note));
    }
}

static void get_member(struct cursor *column, uint64_t *previous, const struct member *member,
                       struct note *note)
{
    if (member->kind == MEMBER_TEXT) {
        *(const char **)member_in(member, note) = cursor_string(column);
    } else if (member->kind == MEMBER_BYTES) {
        const struct cursor bytes = cursor_sized(column);
        *(struct bytes *)member_in(member, note) = (struct bytes){bytes.next, bytes.left};
    } else {
        member_set_number(member, note, get_number(column, previous));
    }
}

static bool set_times(uint64_t *from, uint64_t *until, uint64_t first, uint64_t last)
{
    *from = first;
    *until = last;
    return true;
}

bool note_times(const struct note *note, uint64_t *from, uint64_t *until)
{
    switch (note->type) {
    case NOTE_GAP:
        return set_times(from, until, note->gap.from, note->gap.until);
    case NOTE_READING:
    case NOTE_CONTEXT:
        return set_times(from, until, note->reading.from, note->reading.until);
    case NOTE_TRACE:
        return set_times(from, until, note->trace.from, note->trace.until);
    case NOTE_MARK:
        return set_times(from, until, MIN(note->mark.time, note->mark.from),
                         MAX(note->mark.time, note->mark.until));
    default:
        return false;
    }
}

/* A window that touches a note with times needs the segment. The others only serve samples. */
static void cover_note(struct note_columns *columns, const struct note *note)
{
    uint64_t from, until;
    /* After a crash, it may be the only proof of how long the segment went on. */
    if (note->type == NOTE_WAIT)
        from = until = note->wait.seen;
    else if (!note_times(note, &from, &until))
        return;
    if (note->type == NOTE_MARK)
        from = until = note->mark.time;
    columns->time_min = MIN(columns->time_min, from);
    columns->time_max = MAX(columns->time_max, until == TIME_NEVER ? from : until);
}

void note_writer_add(struct note_writer *writer, const struct note *note)
{
    if (!writer->columns && (writer->columns = calloc(1, sizeof *writer->columns)))
        writer->columns->time_min = TIME_NEVER;
    writer->count++;
    if (!writer->columns) {
        writer->failed = true;
        return;
    }
    for (size_t i = 0, count = member_count(note->type); i < count; i++) {
        struct column *column = &writer->columns->columns[note->type][i];
        const size_t before = column->data.size;
        put_member(column, &members[note->type][i], note);
        writer->size += column->data.size - before;
        writer->failed |= column->data.failed;
    }
    writer->columns->counts[note->type]++;
    cover_note(writer->columns, note);
}

int note_writer_finish(struct note_writer *writer, struct block_summary *summary,
                       struct buffer *payload)
{
    const struct note_columns *columns = writer->columns;
    *summary = (struct block_summary){.type = BLOCK_NOTES,
                                      .time_min = columns ? columns->time_min : TIME_NEVER,
                                      .time_max = columns ? columns->time_max : 0};
    buffer_clear(payload);
    for (enum note_type type = NOTE_GAP; columns && type < NOTE_TYPE_END; type++) {
        if (columns->counts[type] == 0)
            continue;
        const size_t count = member_count(type);
        buffer_put_varint(payload, type);
        buffer_put_varint(payload, columns->counts[type]);
        buffer_put_varint(payload, count);
        for (const struct column *column = columns->columns[type];
             column < columns->columns[type] + count; column++)
            buffer_put_sized(payload, column->data.data, column->data.size);
    }
    const int result = writer->failed || payload->failed ? -ENOMEM
                       : writer->count > MAX_NOTES       ? -EFBIG
                                                         : 0;
    note_writer_release(writer);
    return result;
}

void note_writer_release(struct note_writer *writer)
{
    for (size_t type = 0; writer->columns && type < NOTE_TYPE_END; type++)
        for (size_t i = 0; i < NOTE_MAX_FIELDS; i++)
            buffer_free(&writer->columns->columns[type][i].data);
    free(writer->columns);
    *writer = (struct note_writer){0};
}

/* Columns that an older writer lacked are 0 or "". */
static int visit_table(enum note_type type, uint64_t count, struct cursor *columns, uint64_t stored,
                       note_visitor *visit, void *context)
{
    uint64_t previous[NOTE_MAX_FIELDS] = {0};
    for (const size_t width = member_count(type); count > 0; count--) {
        struct note note;
        memset(&note, 0, sizeof note);
        note.type = type;
        for (size_t i = 0; i < width; i++) {
            if (i < stored || i == 0)
                get_member(&columns[i], &previous[i], &members[type][i], &note);
            else if (members[type][i].kind == MEMBER_TEXT)
                *(const char **)member_in(&members[type][i], &note) = "";
            if (columns[i].failed)
                return -EBADMSG;
        }
        const int result = visit(context, &note);
        if (result < 0)
            return result;
    }
    return 0;
}

int note_block_visit(struct bytes payload, note_visitor *visit, void *context)
{
    struct cursor in = cursor_over(payload.data, payload.size);
    for (uint64_t allowed = MAX_NOTES; in.left > 0;) {
        const uint64_t type = cursor_varint(&in);
        const uint64_t count = cursor_varint(&in);
        const uint64_t width = cursor_varint(&in);
        struct cursor columns[NOTE_MAX_FIELDS] = {0};
        for (uint64_t i = 0; i < width && !in.failed; i++) {
            const struct cursor column = cursor_sized(&in);
            if (i < NOTE_MAX_FIELDS)
                columns[i] = column;
        }
        if (in.failed || count > allowed)
            return -EBADMSG;
        allowed -= count;
        if (type >= NOTE_GAP && type < NOTE_TYPE_END) {
            const int result =
                visit_table((enum note_type)type, count, columns, width, visit, context);
            if (result < 0)
                return result;
        }
    }
    return 0;
}

bool gap_add_to_sum(struct gap_note *sum, const struct gap_note *gap)
{
    /* The counts of these causes are of stacks, or of samples that were never taken. */
    if (gap->lost == 0 || strcmp(gap->cause, GAP_STACKS_CUT) == 0 ||
        strcmp(gap->cause, GAP_SHED) == 0 || strcmp(gap->cause, GAP_UNSAMPLED) == 0)
        return false;
    *sum = (struct gap_note){.cause = GAP_NO_MEMORY,
                             .from = sum->lost ? MIN(sum->from, gap->from) : gap->from,
                             .until = MAX(sum->until, gap->until),
                             .cpu = NO_CPU,
                             .event = NO_EVENT,
                             .lost = sum->lost + gap->lost,
                             .certainty = MAX(sum->certainty, gap->certainty)};
    return true;
}
