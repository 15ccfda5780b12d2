#include "client/import/converter.h"

#include <errno.h>

#include "client/import/sorter.h"
#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"
#include "lib/segment/builder.h"
#include "lib/segment/intake.h"

enum {
    BATCH_RECORDS = 1 << 12,
    BATCH_NOTES = 1 << 16,
    BATCH_STACK_BYTES = 16 << 20,
    SEGMENT_TRACE_BYTES = 32 << 20,
    MAX_CHAIN = UINT16_MAX / sizeof(uint64_t), /* all that a record has room for */
};

struct converter {
    struct conversion job;
    struct intake intake;
    struct batch batch;
    struct builder *builder;
    struct stack_pool *stacks; /* made for the first copy of a stack */
    struct symbol_job *questions;
    bool wants_cut;
    int failure;   /* the first that a callback met */
    uint64_t time; /* how far the segment has come */
    size_t next_gap;

    ARRAY(uint64_t) sequences; /* by CPU, plus one */
    ARRAY(uint64_t) totals;    /* the last value of each counter that samples read */
    struct map total_numbers;
    uint64_t counts[EVENT_MAX_COUNTS];
    uint64_t frames[MAX_CHAIN];
};

static void write_bytes(struct converter *converter, struct buffer *bytes)
{
    if (converter->failure == 0 &&
        fwrite(bytes->data, 1, bytes->size, converter->job.out) != bytes->size)
        converter->failure = errno ? -errno : -EIO;
    buffer_clear(bytes);
}

static void write_blocks(void *context, struct buffer *blocks, struct segment_part part)
{
    (void)part;
    write_bytes(context, blocks);
}

static void keep_question(void *context, struct symbol_job *job)
{
    struct converter *converter = context;
    job->next = converter->questions;
    converter->questions = job;
}

static void request_cut(void *context)
{
    ((struct converter *)context)->wants_cut = true;
}

/*
 * Short of memory, the builder goes on and names less, as a daemon must. An import must fail
 * instead, so errno is cleared before the builder is called, and looked at here.
 */
static int check_builder(const struct converter *converter)
{
    return converter->failure < 0 ? converter->failure : errno == ENOMEM ? -ENOMEM : 0;
}

/* The builder's clock stands still, since nothing comes to it later of its own accord. */
static int advance(struct converter *converter)
{
    builder_apply_records(converter->builder);
    builder_advance(converter->builder, 1);
    return check_builder(converter);
}

static int answer_question(struct converter *converter)
{
    CLEANUP(symbol_job_free_pointer) struct symbol_job *job = converter->questions;
    converter->questions = job->next;
    job->result = -ENOENT;
    if (converter->job.wants_symbols || job->kind == JOB_UNWIND)
        binaries_answer(converter->job.binaries, job);
    errno = job->result == -ENOMEM ? ENOMEM : 0;
    builder_add_answer(converter->builder, job);
    return converter->questions ? check_builder(converter) : advance(converter);
}

/* Has the builder take the batch, and the process records before that time. */
static int hand_over(struct converter *converter, uint64_t watermark)
{
    struct batch *batch = &converter->batch;
    if (intake_finish_block(&converter->intake) < 0)
        return -ENOMEM;
    batch->watermark =
        MAX(watermark, batch->has_samples ? time_add(batch->samples.summary.time_max, 1) : 0);
    errno = 0;
    builder_add_batch(converter->builder, batch);
    batch_clear(batch);
    int result = advance(converter);
    while (result == 0 && converter->questions)
        result = answer_question(converter);
    return result;
}

static int add_note(struct converter *converter, const struct note *note)
{
    if (batch_add_note(&converter->batch, note))
        return 0;
    const int result = hand_over(converter, 0);
    return result < 0 ? result : batch_add_note(&converter->batch, note) ? 0 : -ENOMEM;
}

static int next_segment(struct converter *converter, uint64_t time)
{
    const struct prescan *prescan = converter->job.prescan;
    struct batch *batch = &converter->batch;
    int result = 0;
    for (; result == 0 && converter->next_gap < prescan->gaps.count; converter->next_gap++) {
        struct note note = {NOTE_GAP, .gap = prescan->gaps.items[converter->next_gap]};
        if (note.gap.until > converter->time)
            break;
        if (note.gap.event != NO_EVENT)
            note.gap.event = converter->job.description->events[note.gap.event];
        result = add_note(converter, &note);
    }
    if (result < 0 || (result = hand_over(converter, time_add(converter->time, 1))) < 0)
        return result;
    batch->ends_segment = true;
    batch->segment_end = converter->time;
    result = hand_over(converter, 0);
    batch->segment.number++;
    batch->segment.time = converter->time = time;
    converter->wants_cut = false;
    encoder_reset(converter->intake.encoder);
    return result;
}

/* perf stores running totals; an inherited counter has one for each thread. */
static int subtract_totals(struct converter *converter, struct perf_sample *parsed)
{
    const struct perf_header *header = &converter->job.prescan->header;
    const uint32_t leader = parsed->stamp.attr;
    const uint32_t owner =
        attr_has(&header->attrs.items[leader], ATTR_INHERIT) ? (uint32_t)parsed->stored.tid : 0;
    memset(converter->counts, 0, sizeof converter->counts);
    uint64_t id, total;
    for (uint32_t i = 0;
         perf_sample_read(&converter->job.prescan->file, header, parsed, i, &id, &total); i++) {
        const struct perf_id *read = perf_header_find_id(header, id);
        if (!read || read->attr - leader >= EVENT_MAX_COUNTS)
            continue;
        uint32_t number = map_get(&converter->total_numbers, id, owner);
        if (number == MAP_MISSING) {
            number = (uint32_t)converter->totals.count;
            if (!ARRAY_PUSH(&converter->totals, 0) ||
                !map_put(&converter->total_numbers, id, owner, number))
                return -ENOMEM;
        }
        uint64_t *last = &converter->totals.items[number];
        converter->counts[read->attr - leader] = total >= *last ? total - *last : total;
        *last = total;
    }
    return 0;
}

static int add_stack_dump(struct converter *converter, const struct sorted_record *record,
                          struct perf_sample *parsed)
{
    const struct perf_header *header = &converter->job.prescan->header;
    const struct perf_attr *attr = &header->attrs.items[parsed->stamp.attr];
    const struct machine *machine = perf_header_unwinder(header, attr);
    if (!machine)
        return 0;
    const int result = converter->stacks ? 0 : stack_pool_new(machine, &converter->stacks);
    if (result < 0)
        return result;

    /* perf asks for more registers than the unwinder does. */
    const struct sample_extras *extras = &parsed->extras;
    struct cursor given = {extras->registers.data, extras->registers.size,
                           .big_endian = converter->job.prescan->file.big_endian};
    uint64_t registers[MACHINE_MAX_REGISTERS];
    size_t count = 0;
    for (uint64_t rest = attr->user_registers; extras->abi && rest; rest &= rest - 1) {
        const uint64_t value = cursor_u64(&given);
        if (machine->sample_mask & rest & -rest)
            registers[count++] = value;
    }
    const struct stack_dump dump = {.sequence = converter->sequences.items[record->cpu + 1],
                                    .time = record->from,
                                    .cpu = record->cpu,
                                    .pid = parsed->stored.pid,
                                    .tid = parsed->stored.tid,
                                    .abi = extras->abi};
    const struct stack_copy copy = {{(const uint8_t *)registers, count * sizeof *registers},
                                    {&registers[machine->in_sample[machine->pc]], count > 0},
                                    .stack = extras->stack};
    return batch_add_dump(&converter->batch, converter->stacks, dump, &copy) ? 0 : -ENOMEM;
}

static void add_cgroup(struct converter *converter, const struct sorted_record *record,
                       const struct cgroup_sighting *seen)
{
    const struct prescan *prescan = converter->job.prescan;
    if (!intake_cgroup_is_news(&converter->intake, seen))
        return;
    const uint32_t path = map_get(&prescan->cgroup_paths, seen->id, 0);
    intake_add_cgroup(
        &converter->intake, seen, record->until - !record->is_timed,
        path == MAP_MISSING ? "" : (const char *)dictionary_at(&prescan->header.texts, path)->data);
}

/* 1 once the block is full. */
static int add_sample(struct converter *converter, const struct sorted_record *record,
                      const uint8_t *bodies)
{
    const struct prescan *prescan = converter->job.prescan;
    const struct cursor whole = {bodies + record->offset, record->size,
                                 .big_endian = prescan->file.big_endian};
    struct perf_sample parsed;
    const int result = perf_sample_parse(&prescan->header, whole, record->misc, &parsed);
    if (result < 0 || converter->job.description->events[parsed.stamp.attr] == NO_EVENT)
        return 0; /* The caller compares the counts. */
    struct stored_sample sample = parsed.stored;
    sample.event = (uint32_t)converter->job.description->events[parsed.stamp.attr];
    sample.time = parsed.stamp.time;
    sample.counts = converter->counts;
    const struct sample_layout *layout = &prescan->header.attrs.items[parsed.stamp.attr].layout;
    sample.ip = layout->ip ? sample.ip : 0;
    sample.period = layout->period ? sample.period : 0;
    sample_split_callchain(parsed.extras.callchain, converter->frames, &sample);
    if (prescan->attrs.items[parsed.stamp.attr].counted > 0) {
        if (subtract_totals(converter, &parsed) < 0)
            return -ENOMEM;
        sample.period = converter->counts[0];
    }
    const int kept = add_stack_dump(converter, record, &parsed);
    if (kept < 0)
        return kept;
    if (layout->cgroup_from_end)
        add_cgroup(converter, record,
                   &(struct cgroup_sighting){sample_cgroup(layout, whole), record->from, sample.tid,
                                             record->cpu, record->is_timed, layout->has_payload});
    converter->sequences.items[record->cpu + 1]++;
    return intake_add_sample(&converter->intake, &sample) ||
           stack_dumps_weight(&converter->batch.dumps) >= BATCH_STACK_BYTES ||
           converter->batch.notes.notes.count >= BATCH_NOTES ||
           converter->batch.records.count >= BATCH_RECORDS;
}

/* Within a run, the bounds of an untimed sample are its neighbours' times. */
static bool continues_run(const struct sorted_record *before, const struct sorted_record *record)
{
    if (before->cpu != record->cpu)
        return false;
    if (before->is_timed && record->is_timed)
        return true;
    if (before->ring != record->ring)
        return false;
    return before->is_timed || record->is_timed
               ? before->until == record->from
               : before->from == record->from && before->until == record->until;
}

/* Returns how many of the records it took, or a negative errno. */
static ssize_t add_run(struct converter *converter, const struct sorted_record *records,
                       size_t count, const uint8_t *bodies)
{
    while (converter->sequences.count <= (size_t)records->cpu + 1)
        if (!ARRAY_PUSH(&converter->sequences, 0))
            return -ENOMEM;
    const uint64_t allowance =
        perf_header_has_untimed(&converter->job.prescan->header) ? ANCHOR_ALLOWANCE : 0;
    intake_begin_run(&converter->intake, records->cpu, converter->sequences.items[records->cpu + 1],
                     time_subtract(records->from, allowance));
    /* Estimates stop at an anchor, but not at the allowance. */
    if (!records->is_timed)
        intake_add_anchor(&converter->intake, records->from);
    size_t taken = 0;
    int result = 0;
    do {
        const struct sorted_record *record = &records[taken++];
        if (record->type == PERF_RECORD_SAMPLE) {
            result = add_sample(converter, record, bodies);
            continue;
        }
        if (record->type == PERF_RECORD_COMM)
            intake_forget_cgroups(&converter->intake);
        if (record->type == PERF_RECORD_LOST)
            intake_add_loss(&converter->intake);
        intake_add_anchor(&converter->intake, record->until);
    } while (result == 0 && taken < count && continues_run(&records[taken - 1], &records[taken]));
    if (!records[taken - 1].is_timed)
        intake_add_anchor(&converter->intake, records[taken - 1].until);
    intake_end_run(&converter->intake, records[taken - 1].until + allowance);
    if (result > 0 && (result = hand_over(converter, 0)) == 0 &&
        encoder_needs_new_segment(converter->intake.encoder))
        result = next_segment(converter, converter->time);
    return result < 0 ? result : (ssize_t)taken;
}

static int add_records(void *context, const struct sorted_record *records, size_t count,
                       const uint8_t *bodies)
{
    struct converter *converter = context;
    uint64_t earliest = TIME_NEVER, latest = 0;
    for (size_t i = 0; i < count; i++) {
        earliest = MIN(earliest, records[i].until);
        latest = MAX(latest, records[i].until);
    }
    /* Readers merge segments that overlap, but a CPU's samples within one must not go back. */
    if (earliest < converter->time || converter->wants_cut ||
        encoder_wants_new_segment(converter->intake.encoder)) {
        const int result = next_segment(converter, MIN(earliest, converter->time));
        if (result < 0)
            return result;
    }
    for (size_t done = 0; done < count;) {
        const ssize_t taken = add_run(converter, records + done, count - done, bodies);
        if (taken < 0)
            return (int)taken;
        done += (size_t)taken;
    }
    converter->time = latest;
    return hand_over(converter, 0);
}

static uint64_t time_of_ticks(const struct tick_scale *scale, uint64_t ticks)
{
    const uint64_t low = ticks & ((UINT64_C(1) << scale->shift) - 1);
    return scale->zero + (ticks >> scale->shift) * scale->multiplier +
           (low * scale->multiplier >> scale->shift);
}

/* What every segment that holds some of a trace needs: the clock, and who ran where. */
static int add_trace_context(struct converter *converter)
{
    const struct prescan *prescan = converter->job.prescan;
    const struct tick_scale *scale = &prescan->header.ticks;
    int result = 0;
    for (uint64_t i = 0; result == 0 && scale->multiplier && i < 2; i++) {
        const uint64_t steps =
            ((i ? prescan->until : prescan->from) - scale->zero) / scale->multiplier + i;
        const uint64_t ticks = steps << scale->shift;
        result = add_note(
            converter, &(struct note){NOTE_CLOCK, .clock = {time_of_ticks(scale, ticks), ticks}});
    }
    ARRAY_FOR_EACH(piece, &prescan->pieces) {
        struct note turn = {NOTE_TRACE, .trace = piece->note};
        turn.trace.event = converter->job.description->trace_event;
        if (result == 0 && piece->data.offset == piece->data.end)
            result = add_note(converter, &turn);
    }
    return result;
}

static int add_traces(struct converter *converter)
{
    const struct prescan *prescan = converter->job.prescan;
    CLEANUP(free_pointer) uint8_t *data = malloc(NOTE_MAX_BYTES);
    int result = data ? add_trace_context(converter) : -ENOMEM;
    size_t in_segment = 0;
    ARRAY_FOR_EACH(piece, &prescan->pieces) {
        struct note note = {NOTE_TRACE, .trace = piece->note};
        note.trace.event = converter->job.description->trace_event;
        note.trace.from = prescan->from;
        note.trace.until = prescan->until;
        for (uint64_t at = piece->data.offset; result == 0 && at < piece->data.end;) {
            const size_t size = (size_t)MIN(piece->data.end - at, NOTE_MAX_BYTES);
            if (in_segment >= SEGMENT_TRACE_BYTES) {
                in_segment = 0;
                if ((result = next_segment(converter, prescan->until)) == 0)
                    result = add_trace_context(converter);
            }
            note.trace.data = (struct bytes){data, size};
            if (result == 0 && (result = io_read_at(piece->data.descriptor, data, size, at)) == 0)
                result = add_note(converter, &note);
            note.trace.position += size;
            at += size;
            in_segment += size;
        }
    }
    return result;
}

static int convert(struct converter *converter)
{
    struct prescan *prescan = converter->job.prescan;
    CLEANUP(buffer_free) struct buffer frame = {0};
    if (recording_append_header(&frame) < 0)
        return -ENOMEM;
    write_bytes(converter, &frame);
    ARRAY_FOR_EACH(change, &prescan->changes)
        builder_add_record(converter->builder, &change->record);
    ARRAY_FREE(&prescan->changes);
    int result = check_builder(converter);
    if (result == 0)
        result = sorter_run(prescan, add_records, converter);
    converter->time = MAX(converter->time, prescan->until);
    if (result == 0 && converter->job.description->trace_event != NO_EVENT)
        result = add_traces(converter);
    if (result < 0 || (result = next_segment(converter, converter->time)) < 0 ||
        (result = recording_append_end(&frame)) < 0)
        return result;
    write_bytes(converter, &frame);
    return converter->failure;
}

int conversion_write(struct conversion *conversion)
{
    const struct stream *stream = conversion->description->stream;
    CLEANUP(free_pointer) struct converter *converter = calloc(1, sizeof *converter);
    if (!converter)
        return -ENOMEM;
    converter->job = *conversion;
    converter->time = conversion->prescan->from;
    converter->batch.segment =
        (struct segment_start){.time = converter->time, .wall_offset = conversion->wall_offset};
    converter->intake =
        (struct intake){.encoder = encoder_new(stream, 0), .batch = &converter->batch};
    errno = 0;
    converter->builder =
        builder_new(&(struct builder_options){.stream = stream,
                                              .lane_count = 1,
                                              .wants_symbols = conversion->wants_symbols,
                                              .write = write_blocks,
                                              .ask = keep_question,
                                              .request_cut = request_cut,
                                              .context = converter});
    const int result =
        converter->intake.encoder && converter->builder ? convert(converter) : -ENOMEM;
    conversion->is_code_cut = result == 0 && builder_has_cut_code(converter->builder);
    ARRAY_FOR_EACH(count, &converter->sequences)
        conversion->samples += *count;
    symbol_job_free_all(converter->questions);
    builder_free(converter->builder);
    intake_release(&converter->intake);
    batch_free_memory(&converter->batch);
    stack_pool_free(converter->stacks);
    ARRAY_FREE(&converter->sequences);
    ARRAY_FREE(&converter->totals);
    map_free(&converter->total_numbers);
    return result;
}
