#include "client/read/segment_notes.h"

static uint64_t weight(const struct segment_state *state)
{
    return sizeof *state + state->payload_bytes + ARRAY_WEIGHT(&state->payloads) +
           ARRAY_WEIGHT(&state->timeline) + lives_weight(&state->lives) +
           ARRAY_WEIGHT(&state->processes) + ARRAY_WEIGHT(&state->modules) +
           ARRAY_WEIGHT(&state->symbols) + ARRAY_WEIGHT(&state->frames) +
           ARRAY_WEIGHT(&state->estimates) + range_index_weight(&state->process_index) +
           range_index_weight(&state->symbol_index) + range_index_weight(&state->bounds_index) +
           line_notes_weight(&state->lines) + map_weight(&state->module_by_id) +
           map_weight(&state->frame_by_id) + map_weight(&state->unwound);
}

static int add_thread(struct segment_state *state, struct thread_note thread)
{
    thread.comm = names_text(state->names, thread.comm);
    return thread.comm ? lives_add_thread(&state->lives, &thread) : -ENOMEM;
}

static int add_process(struct segment_state *state, const struct process_note *process)
{
    if (!ARRAY_PUSH(&state->processes, (struct known_process){.note = *process}))
        return -ENOMEM;
    return range_index_add(&state->process_index, (uint32_t)process->pid, process->from, 1,
                           (struct interval){process->from, process->until},
                           state->processes.count - 1);
}

static int add_module(struct segment_state *state, const struct module_note *module)
{
    if (!ARRAY_PUSH(&state->modules, (struct known_module){.note = *module}) ||
        !map_put(&state->module_by_id, module->id, 0, (uint32_t)state->modules.count - 1))
        return -ENOMEM;
    return 0;
}

static int add_symbol(struct segment_state *state, const struct symbol_note *symbol)
{
    if (!ARRAY_PUSH(&state->symbols, (struct known_symbol){.name = symbol->name}))
        return -ENOMEM;
    return range_index_add(&state->symbol_index, symbol->module, symbol->offset, symbol->size,
                           (struct interval){symbol->from, TIME_NEVER}, state->symbols.count - 1);
}

static int add_frame(struct segment_state *state, const struct frame_note *frame)
{
    if (frame->caller >= frame->id)
        return -EBADMSG;
    if (!ARRAY_PUSH(&state->frames, *frame) ||
        !map_put(&state->frame_by_id, frame->id, 0, (uint32_t)state->frames.count - 1))
        return -ENOMEM;
    return 0;
}

static int add_unwound(struct segment_state *state, const struct unwound_note *unwound)
{
    if (unwound->leaf >= MAP_MISSING / 2)
        return -EBADMSG;
    const uint32_t value = 2 * unwound->leaf + (unwound->is_truncated != 0);
    return map_put(&state->unwound, unwound->sequence, (uint32_t)unwound->cpu, value) ? 0 : -ENOMEM;
}

static int keep_note(struct segment_state *state, const struct note *note)
{
    switch (note->type) {
    case NOTE_THREAD:
        return add_thread(state, note->thread);
    case NOTE_PROCESS:
        return add_process(state, &note->process);
    case NOTE_MODULE:
        return add_module(state, &note->module);
    case NOTE_MAPPING:
        return lives_add_mapping(&state->lives, &note->mapping);
    case NOTE_SYMBOL:
        return add_symbol(state, &note->symbol);
    case NOTE_BOUNDS:
        return range_index_add(&state->bounds_index, note->bounds.module, note->bounds.offset,
                               note->bounds.size, ALL_TIME, 0);
    case NOTE_TEXT:
    case NOTE_SOURCE:
        return line_notes_add(&state->lines, note);
    case NOTE_FRAME:
        return add_frame(state, &note->frame);
    case NOTE_UNWOUND:
        return add_unwound(state, &note->unwound);
    case NOTE_ESTIMATE:
        return ARRAY_PUSH(&state->estimates, note->estimate) ? 0 : -ENOMEM;
    case NOTE_GAP:
    case NOTE_MARK:
    case NOTE_READING:
    case NOTE_TRACE:
        return ARRAY_PUSH(&state->timeline, *note) ? 0 : -ENOMEM;
    default:
        return 0;
    }
}

static int add_note(void *context, const struct note *note)
{
    struct segment_state *state = context;
    const int result = keep_note(state, note);
    return result < 0 ? result : budget_charge(state->budget, &state->charged, weight(state));
}

int segment_notes_add(struct segment_state *state, struct buffer *payload)
{
    const struct bytes notes = buffer_bytes(payload);
    if (!ARRAY_PUSH(&state->payloads, *payload))
        return -ENOMEM;
    state->payload_bytes += payload->capacity;
    *payload = (struct buffer){0};
    const int result = budget_charge(state->budget, &state->charged, weight(state));
    return result < 0 ? result : note_block_visit(notes, add_note, state);
}

int segment_notes_finish(struct segment_state *state)
{
    if (lives_finish(&state->lives) < 0 || range_index_finish(&state->process_index) < 0 ||
        range_index_finish(&state->symbol_index) < 0 ||
        range_index_finish(&state->bounds_index) < 0 || line_notes_finish(&state->lines) < 0)
        return -ENOMEM;
    for (size_t in_kernel = 0; in_kernel < 2; in_kernel++)
        if (!(state->unmapped[in_kernel] = names_function(state->names, NULL, NULL, in_kernel)))
            return -ENOMEM;
    const struct segment segment = {.state = state};
    ARRAY_FOR_EACH(known, &state->processes) {
        const struct module_note *executable = segment_module(&segment, known->note.executable);
        if (!(known->process = names_process(state->names, executable, known->note.cgroup)))
            return -ENOMEM;
    }
    return budget_charge(state->budget, &state->charged, weight(state));
}

void segment_notes_release(struct segment_state *state)
{
    ARRAY_FOR_EACH(payload, &state->payloads)
        buffer_free(payload);
    ARRAY_FREE(&state->payloads);
    ARRAY_FREE(&state->timeline);
    lives_release(&state->lives);
    ARRAY_FREE(&state->processes);
    ARRAY_FREE(&state->modules);
    ARRAY_FREE(&state->symbols);
    ARRAY_FREE(&state->frames);
    ARRAY_FREE(&state->estimates);
    range_index_release(&state->process_index);
    range_index_release(&state->symbol_index);
    range_index_release(&state->bounds_index);
    line_notes_release(&state->lines);
    map_free(&state->module_by_id);
    map_free(&state->frame_by_id);
    map_free(&state->unwound);
    budget_charge(state->budget, &state->charged, 0);
}
