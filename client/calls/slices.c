#include "client/calls/slices.h"

#include "client/calls/call_reader.h"

static void write_step(void *writer, const struct step *step)
{
    const struct trace_track track = {step->thread->identity.pid, step->thread->identity.tid};
    if (step->kind == STEP_CALL)
        return;
    if (step->kind == STEP_GAP) {
        trace_begin_instant(writer, track, "gap", step->name, step->moment.time);
    } else {
        trace_begin_slice(writer, track, "call", step->name, step->began, step->moment.time);
        if (step->kind == STEP_MISSING_RETURN || step->flags & STEP_LACKS_CALL)
            json_put_text(trace_arguments(writer), "missing",
                          step->kind == STEP_MISSING_RETURN ? "return" : "call");
        else if (step->flags & STEP_SPANS_GAP)
            json_put_bool(trace_arguments(writer), "spans_gap", true);
    }
    trace_end_event(writer);
}

static void free_part(void *state)
{
    if (state)
        call_reader_release(state);
    free(state);
}

static int begin(struct trace_writer *writer, struct reader *reader, void **state,
                 struct error *error)
{
    const struct flow_options options = {.consume = write_step, .context = writer};
    struct call_reader *const calls = calloc(1, sizeof *calls);
    const int result =
        calls ? call_reader_open(calls, reader, &options, error) : error_no_memory(error);
    if (result < 0)
        free_part(calls);
    else
        *state = calls;
    return result;
}

static int finish(void *state, struct error *error)
{
    return call_reader_finish(state, error);
}

const struct trace_part calls_trace_part = {
    .begin = begin,
    .add_sample = call_reader_sample,
    .add_segment = call_reader_end_segment,
    .finish = finish,
    .free = free_part,
};
