#include "client/threads/threads.h"

#include "client/cli/text.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

struct boot_gap {
    uint32_t boot;
    struct gap_note note;
};

struct threads {
    struct reader *reader;
    unsigned flags;
    struct thread_inputs inputs;
    struct thread_model *model;

    ARRAY(struct span) stretches; /* in the order of reading */
    size_t stretch;               /* the one that is being read, or is next */
    bool is_inside;

    ARRAY(struct boot_gap) gaps; /* that the model has not been told of, the earliest last */
    size_t gaps_taken;           /* of the reader's */
};

void threads_free(struct threads *threads)
{
    if (!threads)
        return;
    thread_model_free(threads->model);
    thread_inputs_release(&threads->inputs);
    ARRAY_FREE(&threads->stretches);
    ARRAY_FREE(&threads->gaps);
    free(threads);
}

/* Joins the spans that a reload or a step of the clock divided. */
static bool find_stretches(struct threads *threads)
{
    struct span *last = NULL;
    ARRAY_FOR_EACH(span, &reader_coverage(threads->reader)->spans) {
        if (!threads->inputs.origins.items[span->origin->index].events)
            continue;
        if (last && last->origin->boot == span->origin->boot && span->from <= last->until)
            last->until = MAX(last->until, span->until);
        else if (ARRAY_PUSH(&threads->stretches, *span))
            last = &threads->stretches.items[threads->stretches.count - 1];
        else
            return false;
    }
    return true;
}

int threads_new(struct reader *reader, unsigned needs, unsigned flags,
                struct thread_visitor visitor, struct threads **threads, struct error *error)
{
    CLEANUP(threads_free_pointer) struct threads *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct threads){.reader = reader,
                             .flags = flags | READ_ORDERED_BY_BOOT | READ_UNFILTERED,
                             .model = thread_model_new(reader, visitor)};
    int result;
    if ((result = reader_find_spans(reader, error)) < 0 ||
        (result = thread_inputs_find(&made->inputs, reader, needs, error)) < 0)
        return result;
    if (!made->model || !find_stretches(made))
        return error_no_memory(error);
    *threads = TAKE_POINTER(made);
    return 0;
}

static int compare_latest_first(const void *left, const void *right)
{
    return COMPARE(((const struct boot_gap *)right)->note.from,
                   ((const struct boot_gap *)left)->note.from);
}

static bool keep_gap(struct threads *threads, const struct origin *origin, struct gap_note note)
{
    return !thread_inputs_follow_recorder(&threads->inputs, origin) ||
           !sched_is_hidden_by(origin->stream, &note) ||
           ARRAY_PUSH(&threads->gaps, (struct boot_gap){origin->boot, note});
}

/* The reader lists a gap before it gives any sample from that gap's time. */
static int take_new_gaps(struct threads *threads, struct error *error)
{
    const struct coverage *coverage = reader_coverage(threads->reader);
    if (threads->gaps_taken >= coverage->gaps.count)
        return 0;
    for (; threads->gaps_taken < coverage->gaps.count; threads->gaps_taken++) {
        const struct gap *gap = &coverage->gaps.items[threads->gaps_taken];
        if (!keep_gap(threads, gap->origin, gap->note))
            return error_no_memory(error);
    }
    ARRAY_SORT(&threads->gaps, compare_latest_first);
    return 0;
}

/* Tells the model of this boot's gaps that begin before that time. */
static int pass_gaps(struct threads *threads, uint64_t time, struct error *error)
{
    const uint32_t boot = threads->stretches.items[threads->stretch].origin->boot;
    struct boot_gap *gaps = threads->gaps.items;
    int result = 0;
    for (size_t i = threads->gaps.count; result == 0 && i-- > 0 && gaps[i].note.from < time;) {
        if (gaps[i].boot != boot)
            continue;
        result = thread_model_add_gap(threads->model, &gaps[i].note, error);
        memmove(&gaps[i], &gaps[i + 1], (--threads->gaps.count - i) * sizeof *gaps);
    }
    return result;
}

static int pass_sample(struct threads *threads, const struct sample *sample, struct error *error)
{
    const struct followed_origin *origin = &threads->inputs.origins.items[sample->origin->index];
    const struct event_description *description = sample->description;
    const struct sched_event *event =
        &origin->events[description - sample->origin->stream->events.items];
    int result = pass_gaps(threads, sample->time, error);
    /* Thinned samples prove a gap, even if a crash kept it from being noted. */
    if (result == 0 && description->flags & EVENT_IS_STAND_IN &&
        sched_kind_of(description) != SCHED_EVENT_OTHER) {
        const struct gap_note shed = {GAP_SHED, sample->time_min, sample->time_max, .cpu = NO_CPU};
        return thread_model_add_gap(threads->model, &shed, error);
    }
    if (result == 0 && event->kind != SCHED_EVENT_OTHER)
        result = thread_model_add_sample(threads->model, origin, event, sample, error);
    return result < 0 ? result : event->kind == SCHED_EVENT_SWITCH;
}

static int take_earlier_sample(void *context, const struct sample *sample, struct error *error)
{
    const int result = pass_sample(context, sample, error);
    return MIN(result, 0);
}

static int take_earlier_note(void *context, const struct segment *segment, const struct note *note,
                             struct error *error)
{
    struct threads *threads = context;
    if (note->type != NOTE_GAP)
        return 0;
    struct gap_note gap = note->gap;
    if (!(gap.cause = reader_keep_text(threads->reader, gap.cause)) ||
        !keep_gap(threads, segment->origin, gap))
        return error_no_memory(error);
    ARRAY_SORT(&threads->gaps, compare_latest_first);
    return 0;
}

static int enter_stretch(struct threads *threads, struct error *error)
{
    const struct span *stretch = &threads->stretches.items[threads->stretch];
    const struct consumer consumer = {threads->flags, threads, .note = take_earlier_note,
                                      .sample = take_earlier_sample};
    thread_model_reset(threads->model);
    int result =
        reader_read_earlier(threads->reader, stretch->origin, stretch->from, &consumer, error);
    if (result == 0)
        result = pass_gaps(threads, stretch->from, error);
    thread_model_start_counting(threads->model, stretch->from, stretch->wall_offset);
    threads->is_inside = true;
    return result;
}

static int leave_stretch(struct threads *threads, struct error *error)
{
    const uint64_t until = threads->stretches.items[threads->stretch].until;
    int result = threads->is_inside ? 0 : enter_stretch(threads, error);
    if (result == 0)
        result = pass_gaps(threads, until, error);
    if (result == 0)
        result = thread_model_stop_counting(threads->model, until, error);
    threads->stretch++;
    threads->is_inside = false;
    return result;
}

/* The stretch that a sample is in or before, or else the count: it is past all of its boot's. */
static size_t find_stretch(const struct threads *threads, const struct sample *sample)
{
    size_t index = threads->stretch;
    while (index < threads->stretches.count &&
           (threads->stretches.items[index].origin->boot != sample->origin->boot ||
            threads->stretches.items[index].until < sample->time))
        index++;
    return index;
}

int threads_add_sample(struct threads *threads, const struct sample *sample, struct error *error)
{
    if (!threads->inputs.origins.items[sample->origin->index].events)
        return 0;
    const size_t index = find_stretch(threads, sample);
    if (index == threads->stretches.count || sample->time < threads->stretches.items[index].from)
        return 0;
    int result = take_new_gaps(threads, error);
    while (result == 0 && threads->stretch < index)
        result = leave_stretch(threads, error);
    if (result == 0 && !threads->is_inside)
        result = enter_stretch(threads, error);
    return result < 0 ? result : pass_sample(threads, sample, error);
}

int threads_end_segment(struct threads *threads, struct error *error)
{
    return take_new_gaps(threads, error);
}

int threads_finish(struct threads *threads, struct error *error)
{
    int result = 0;
    while (result == 0 && threads->stretch < threads->stretches.count)
        result = leave_stretch(threads, error);
    return result;
}

static int take_sample(void *context, const struct sample *sample, struct error *error)
{
    const int result = threads_add_sample(context, sample, error);
    return MIN(result, 0);
}

static int end_segment(void *context, const struct segment *segment, struct error *error)
{
    (void)segment;
    return threads_end_segment(context, error);
}

int threads_read(struct threads *threads, struct error *error)
{
    const struct consumer consumer = {threads->flags, threads, .end_segment = end_segment,
                                      .sample = take_sample};
    const int result = reader_read(threads->reader, &consumer, error);
    return result < 0 ? result : threads_finish(threads, error);
}

static int explain_absence(const struct threads *threads, struct error *error)
{
    ARRAY_FOR_EACH(gap, &reader_coverage(threads->reader)->gaps) {
        if (!thread_inputs_follow_recorder(&threads->inputs, gap->origin) ||
            !sched_is_hidden_by(gap->origin->stream, &gap->note))
            continue;
        return error_set(error, -ENODATA, "the switches of that window fall in a gap (%s)%s",
                         gap->note.cause,
                         strcmp(gap->note.cause, GAP_SHED) == 0
                             ? ": raise the recorder's max-rate to keep them under such a load"
                             : "");
    }
    return error_set(error, -ENODATA,
                     "the recording holds no sample of sched:sched_switch that names a task and "
                     "its CPU, in or before that window");
}

const char *switch_limit_advice(enum switch_limit limit)
{
    static const char *const advice[] = {
        [LIMIT_CPUS] = "Only some CPUs were recorded, so a thread's time on the others counts as "
                       "time off a CPU. Record without cpus.",
        [LIMIT_FILTER] = "The switches are filtered, so the figures hold only for threads whose "
                         "every switch passes. Record without the filter.",
        [LIMIT_SCOPE] = "Switches and wakeups by threads outside the scope are missing. Use "
                        "scope = system.",
    };
    return advice[limit];
}

int threads_check(const struct threads *threads, struct error *error)
{
    const struct thread_evidence *evidence = &threads->inputs.evidence;
    if (threads_counts(threads)->slices == 0)
        return explain_absence(threads, error);
    if (evidence->other_recorder)
        text_warn("this is from the recorder '%s'; for '%s', add --recorder %s",
                  evidence->switches->recorder, evidence->other_recorder, evidence->other_recorder);
    if (evidence->limit != LIMIT_NONE)
        text_warn("%s", switch_limit_advice(evidence->limit));
    if (evidence->untimed_switch)
        text_warn("%s has no exact times, so all durations are estimates: record it with time=1",
                  evidence->untimed_switch);
    if (evidence->untimed_wakeup)
        text_warn("%s has no exact times, so a wait after a wakeup counts only as far as it is "
                  "certain, and the rest as sleep: record it with time=1",
                  evidence->untimed_wakeup);
    if (!evidence->has_wakeups)
        text_warn("without sched:sched_waking or sched:sched_wakeup, the wait after a wakeup "
                  "counts as sleep");
    if (threads_counts(threads)->broken_slices)
        text_warn("slices left out or cut short, because a switch into or out of them is "
                  "missing: %s",
                  quantity_count(threads_counts(threads)->broken_slices).text);
    return 0;
}

const struct sched_thread *threads_at(const struct threads *threads, uint32_t index)
{
    return thread_model_thread(threads->model, index);
}

const struct thread_evidence *threads_evidence(const struct threads *threads)
{
    return &threads->inputs.evidence;
}

const struct thread_counts *threads_counts(const struct threads *threads)
{
    return thread_model_counts(threads->model);
}

void thread_put_json(struct json_writer *json, const struct sched_thread *thread)
{
    json_put_text(json, "host", thread->origin->host_name);
    if (thread->pid != NO_PID)
        json_put_signed(json, "pid", thread->pid);
    json_put_signed(json, "tid", thread->tid);
    json_put_text(json, "comm", thread->comm);
}
