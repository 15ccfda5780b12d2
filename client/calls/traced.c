#include "client/calls/traced.h"

#include <inttypes.h>

#include "client/calls/identify.h"
#include "client/calls/ipt_decoder.h"
#include "client/calls/snapshot.h"
#include "client/read/segment_state.h"
#include "lib/base/clock.h"

/* How far one track has been decoded. */
struct progress {
    const struct track *track;
    struct ipt_decoder *decoder; /* NULL at the end */
    size_t next_piece;
    size_t run;
    uint64_t time;       /* of the next burst, or TIME_NEVER */
    const char *missing; /* why nothing is decoded until then, or NULL */
};

struct decoding {
    struct flow *flow;
    const struct reader *reader;
    enum trace_detail detail;
    struct snapshot snapshot;
    ARRAY(struct progress) tracks;
    struct buffer name;
    bool failed;

    /* Of the present burst. */
    struct progress *progress;
    struct flow_thread *thread;
    struct step_time moment;
    uint64_t ticks;
    struct code_window window;
    bool has_begun;
};

static void set_time(struct decoding *decoding, uint64_t time)
{
    decoding->moment.time = time;
    decoding->moment.wall = segment_wall(decoding->snapshot.segment, time);
}

static bool is_in_window(const struct decoding *decoding)
{
    const struct selection *const selection = reader_selection(decoding->reader);
    return (!selection->since.is_set || decoding->moment.wall >= selection->since.wall) &&
           (!selection->until.is_set || decoding->moment.wall <= selection->until.wall);
}

/* The reader selects samples, so the thread is put to it as one. */
static bool enter_thread(struct decoding *decoding, const struct track *track, int32_t tid,
                         uint64_t time)
{
    const struct segment *const segment = decoding->snapshot.segment;
    const struct thread_note *const life = segment_thread(segment, tid, time);
    static const struct event_description no_fields;
    const struct sample sample = {
        .segment = segment,
        .origin = segment->origin,
        .event = track->event,
        .description = &no_fields,
        .cpu = track->cpu,
        .time = time,
        .pid = life ? life->pid : NO_PID,
        .tid = tid,
        .comm = life ? life->comm : NULL,
        .process = segment_process(segment, life ? life->pid : NO_PID, time),
    };
    decoding->thread = identify_thread(decoding->flow, &sample, true);
    decoding->moment = (struct step_time){.cpu = track->cpu,
                                          .is_selected = reader_selects(decoding->reader, &sample)};
    set_time(decoding, time);
    decoding->failed |= !decoding->thread;
    return decoding->thread != NULL;
}

static size_t read_code(void *context, uint64_t address, uint8_t *code, size_t size)
{
    struct decoding *decoding = context;
    struct code_window *const window = &decoding->window;
    if (address - window->start >= window->bytes.size)
        *window = snapshot_code(&decoding->snapshot, decoding->thread->identity.pid, address,
                                decoding->moment.time);
    if (window->bytes.size == 0)
        return 0;
    const size_t offset = (size_t)(address - window->start);
    const size_t copied = MIN(size, window->bytes.size - offset);
    memcpy(code, window->bytes.data + offset, copied);
    return copied;
}

/* The name is valid until the next call. `is_entry` may be NULL. */
static const char *name_address(struct decoding *decoding, uint64_t address, bool *is_entry)
{
    struct frame frame = {0};
    const bool is_resolved =
        segment_resolve(decoding->snapshot.segment, decoding->thread->identity.pid, address,
                        decoding->moment.time, &frame) == 0;
    decoding->failed |= !is_resolved;
    const char *const name = is_resolved ? frame.function->name : NULL;
    if (is_entry) /* gcc moves a function's unlikely part away, and jumps to it */
        *is_entry = name && frame.offset == frame.symbol_offset && !strstr(name, ".cold");
    if (name)
        return name;
    if (!is_resolved || !frame.function->dso)
        return "[unknown]";
    buffer_clear(&decoding->name);
    buffer_printf(&decoding->name, "%s+0x%" PRIx64, basename(frame.function->dso), frame.offset);
    decoding->failed |= decoding->name.failed;
    return decoding->name.failed ? "" : (const char *)decoding->name.data;
}

static void add_detail(struct decoding *decoding, enum step_kind kind,
                       const struct instruction *instruction)
{
    struct step step = {.kind = kind,
                        .moment = decoding->moment,
                        .name = name_address(decoding, instruction->address, NULL),
                        .address = instruction->address};
    if (kind == STEP_BRANCH) {
        step.target = instruction->next;
    } else {
        step.code_size = instruction->size;
        memcpy(step.code, instruction->code, instruction->size);
    }
    flow_detail(decoding->flow, decoding->thread, &step);
}

static void add_jump(struct decoding *decoding, const struct instruction *jump)
{
    bool is_entry = false;
    const char *const target = jump->next ? name_address(decoding, jump->next, &is_entry) : NULL;
    /* A loop may begin at its function's first instruction. Functions' names are lasting. */
    if (is_entry && target != name_address(decoding, jump->address, NULL))
        flow_traced_tail_call(decoding->flow, decoding->thread, &decoding->moment, target);
    else if (decoding->detail == DETAIL_BRANCHES)
        add_detail(decoding, STEP_BRANCH, jump);
}

/* A thread that comes back at another function's entry is in a signal handler, or is new. */
static void notice_entry(struct decoding *decoding, uint64_t address)
{
    bool is_entry;
    const char *const name = name_address(decoding, address, &is_entry);
    if (is_entry && address != decoding->thread->memo.next_address)
        flow_traced_call(decoding->flow, decoding->thread, &decoding->moment, name, 0);
}

static void add_instruction(void *context, const struct instruction *instruction)
{
    struct decoding *decoding = context;
    if (instruction->ticks != decoding->ticks)
        set_time(decoding, MAX(decoding->moment.time,
                               snapshot_time(&decoding->snapshot, instruction->ticks, 0)));
    decoding->ticks = instruction->ticks;
    const bool is_first = !decoding->has_begun;
    decoding->has_begun = true;
    if (!is_in_window(decoding))
        return;
    if (is_first)
        notice_entry(decoding, instruction->address);
    if (decoding->detail == DETAIL_INSTRUCTIONS)
        add_detail(decoding, STEP_INSTRUCTION, instruction);

    const uint64_t following = instruction->address + instruction->size;
    decoding->thread->memo.next_address = instruction->next ? instruction->next : following;
    if (instruction->kind == INSTRUCTION_RETURN)
        flow_traced_return(decoding->flow, decoding->thread, &decoding->moment,
                           name_address(decoding, instruction->address, NULL), instruction->next);
    else if (instruction->kind == INSTRUCTION_PLAIN ||
             (instruction->kind != INSTRUCTION_JUMP && instruction->next == following))
        return; /* a branch not taken, or a call that only finds its own address */
    else if (instruction->kind == INSTRUCTION_CALL)
        flow_traced_call(decoding->flow, decoding->thread, &decoding->moment,
                         name_address(decoding, instruction->next, NULL), following);
    else
        add_jump(decoding, instruction);
}

static void add_gap(void *context, const char *cause, uint64_t address)
{
    struct decoding *decoding = context;
    decoding->progress->missing = cause;
    if (is_in_window(decoding))
        flow_gap(decoding->flow, decoding->thread, &decoding->moment, cause, address);
}

/* Finds the time of the track's next burst, in its next piece if need be. */
static void look_ahead(struct decoding *decoding, struct progress *progress)
{
    const struct ipt_sink sink = {decoding, read_code, add_instruction, add_gap};
    const struct track *const track = progress->track;
    uint64_t ticks = 0;
    while (!progress->decoder || !ipt_decoder_peek(progress->decoder, &ticks)) {
        ipt_decoder_free(TAKE_POINTER(progress->decoder));
        progress->time = TIME_NEVER;
        if (progress->next_piece == track->pieces.count)
            return;
        const struct trace_piece *const piece = &track->pieces.items[progress->next_piece++];
        progress->decoder = ipt_decoder_new(buffer_bytes(&piece->data),
                                            decoding->snapshot.segment->origin->stream, &sink);
        if (!progress->decoder) {
            decoding->failed = true;
            return;
        }
        progress->time = piece->from;
        if (piece->position > 0 || ipt_decoder_skipped(progress->decoder) > 0)
            progress->missing = GAP_TRACE_LOST;
    }
    progress->time = MIN(snapshot_time(&decoding->snapshot, ticks, progress->time), TIME_NEVER - 1);
}

/* Whether the present run ended before the next burst, in a stretch that cannot be decoded. */
static bool is_skipping_run(const struct progress *progress)
{
    return progress->missing && progress->run < progress->track->runs.count &&
           progress->track->runs.items[progress->run].until < progress->time;
}

static uint64_t next_time(const struct progress *progress)
{
    return is_skipping_run(progress) ? progress->track->runs.items[progress->run].until
                                     : progress->time;
}

/* A thread that has shown nothing yet has nothing to interrupt. */
static void interrupt_thread(struct decoding *decoding)
{
    if (decoding->thread->last_time > 0 && is_in_window(decoding))
        flow_gap(decoding->flow, decoding->thread, &decoding->moment, decoding->progress->missing,
                 0);
}

static void run_burst(struct decoding *decoding, struct progress *progress)
{
    const struct track *const track = progress->track;
    while (progress->run + 1 < track->runs.count &&
           track->runs.items[progress->run].until < progress->time)
        progress->run++;
    const int32_t tid =
        progress->run < track->runs.count ? track->runs.items[progress->run].tid : track->tid;
    if (!enter_thread(decoding, track, tid, progress->time))
        return;
    if (progress->missing)
        interrupt_thread(decoding);
    progress->missing = NULL;
    decoding->window = (struct code_window){0};
    decoding->has_begun = false;
    ipt_decoder_run_burst(progress->decoder);
    look_ahead(decoding, progress);
}

/* Threads move between CPUs, so the tracks take turns by time. False at the end. */
static bool take_turn(struct decoding *decoding)
{
    struct progress *earliest = NULL;
    ARRAY_FOR_EACH(progress, &decoding->tracks)
        if (next_time(progress) < (earliest ? next_time(earliest) : TIME_NEVER))
            earliest = progress;
    decoding->progress = earliest;
    if (!earliest)
        return false;
    if (!is_skipping_run(earliest)) {
        run_burst(decoding, earliest);
        return true;
    }
    const struct trace_run run = earliest->track->runs.items[earliest->run++];
    if (enter_thread(decoding, earliest->track, run.tid, run.until))
        interrupt_thread(decoding);
    return true;
}

int traced_add_segment(struct flow *flow, const struct reader *reader,
                       const struct segment *segment, enum trace_detail detail, struct error *error)
{
    struct decoding decoding = {.flow = flow, .reader = reader, .detail = detail};
    decoding.failed = snapshot_load(&decoding.snapshot, segment) < 0;
    ARRAY_FOR_EACH(track, &decoding.snapshot.tracks)
        decoding.failed |= !ARRAY_PUSH(&decoding.tracks, (struct progress){.track = track});
    ARRAY_FOR_EACH(progress, &decoding.tracks)
        if (!decoding.failed)
            look_ahead(&decoding, progress);
    while (!decoding.failed && take_turn(&decoding))
        continue;

    ARRAY_FOR_EACH(progress, &decoding.tracks)
        ipt_decoder_free(progress->decoder);
    ARRAY_FREE(&decoding.tracks);
    snapshot_release(&decoding.snapshot);
    buffer_free(&decoding.name);
    return decoding.failed ? error_no_memory(error) : 0;
}
