#include "client/read/segment_state.h"

#include "client/read/segment_notes.h"

static uint64_t weight(const struct segment_state *state)
{
    return sizeof *state + state->payload_bytes + ARRAY_WEIGHT(&state->payloads) +
           ARRAY_WEIGHT(&state->timeline) + lives_weight(&state->lives) +
           ARRAY_WEIGHT(&state->processes) + ARRAY_WEIGHT(&state->modules) +
           ARRAY_WEIGHT(&state->symbols) + ARRAY_WEIGHT(&state->frames) +
           ARRAY_WEIGHT(&state->estimates) + ARRAY_WEIGHT(&state->waits) +
           range_index_weight(&state->process_index) + range_index_weight(&state->symbol_index) +
           range_index_weight(&state->bounds_index) + line_notes_weight(&state->lines) +
           map_weight(&state->module_by_id) + map_weight(&state->frame_by_id) +
           ARRAY_WEIGHT(&state->leaf_rows) + map_weight(&state->leaf_row_by_place) +
           ARRAY_WEIGHT(&state->remarks) + ARRAY_WEIGHT(&state->subjects) +
           map_weight(&state->subject_by_id);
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
    if (!ARRAY_PUSH(&state->frames, (struct known_frame){frame->address, frame->caller}) ||
        !map_put(&state->frame_by_id, frame->id, 0, (uint32_t)state->frames.count - 1))
        return -ENOMEM;
    return 0;
}

static int add_unwound(struct segment_state *state, const struct unwound_note *unwound)
{
    if (unwound->leaf >= MAP_MISSING / 2)
        return -EBADMSG;
    const uint64_t place = unwound->sequence / LEAVES_IN_ROW;
    uint32_t row = map_get(&state->leaf_row_by_place, place, (uint32_t)unwound->cpu);
    if (row == MAP_MISSING) {
        struct leaf_row empty;
        memset(&empty, 0xff, sizeof empty);
        row = (uint32_t)state->leaf_rows.count;
        if (!ARRAY_PUSH(&state->leaf_rows, empty) ||
            !map_put(&state->leaf_row_by_place, place, (uint32_t)unwound->cpu, row))
            return -ENOMEM;
    }
    state->leaf_rows.items[row].leaves[unwound->sequence % LEAVES_IN_ROW] =
        2 * unwound->leaf + (unwound->is_truncated != 0);
    return 0;
}

static int add_subject(struct segment_state *state, const struct subject_note *subject)
{
    const char *name = names_text(state->names, subject->name);
    if (!name || !ARRAY_PUSH(&state->subjects, name) ||
        !map_put(&state->subject_by_id, subject->id, 0, (uint32_t)state->subjects.count - 1))
        return -ENOMEM;
    return 0;
}

/* A subject's note precedes its readings. If it was lost, a gap says so, and they are left out. */
static int add_context(struct segment_state *state, struct reading_note reading)
{
    if (reading.subject_id != 0) {
        const uint32_t index = map_get(&state->subject_by_id, reading.subject_id, 0);
        if (index == MAP_MISSING)
            return 0;
        reading.subject = state->subjects.items[index];
    }
    reading.cpu = NO_CPU;
    const struct note note = {.type = NOTE_READING, .reading = reading};
    return ARRAY_PUSH(&state->timeline, note) ? 0 : -ENOMEM;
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
    case NOTE_REMARK:
        return ARRAY_PUSH(&state->remarks, note->remark) ? 0 : -ENOMEM;
    case NOTE_WAIT:
        return ARRAY_PUSH(&state->waits, note->wait) ? 0 : -ENOMEM;
    case NOTE_ESTIMATE:
        return ARRAY_PUSH(&state->estimates, note->estimate) ? 0 : -ENOMEM;
    case NOTE_SUBJECT:
        return add_subject(state, &note->subject);
    case NOTE_CONTEXT:
        return add_context(state, note->reading);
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

/* A remark holds for its process from then on, and a move to another cgroup keeps the program. */
static void attach_remarks(struct segment_state *state)
{
    CLEANUP(map_free) struct map last_by_pid = {0};
    for (uint32_t i = 0; i < state->remarks.count; i++)
        map_put(&last_by_pid, (uint32_t)state->remarks.items[i].pid, 0, i);
    ARRAY_FOR_EACH(known, &state->processes) {
        const uint32_t index = map_get(&last_by_pid, (uint32_t)known->note.pid, 0);
        if (index != MAP_MISSING && known->note.until > state->remarks.items[index].from)
            known->remark = state->remarks.items[index].text;
    }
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
    attach_remarks(state);
    ARRAY_FOR_EACH(frame, &state->frames)
        frame->caller =
            frame->caller ? map_get(&state->frame_by_id, frame->caller, 0) : OUTERMOST_FRAME;
    const struct segment segment = {.state = state};
    ARRAY_FOR_EACH(known, &state->processes) {
        const struct module_note *executable = segment_module(&segment, known->note.executable);
        if (!(known->process = names_process(state->names, executable, &known->note,
                                             known->remark ? known->remark : "")))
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
    ARRAY_FREE(&state->remarks);
    ARRAY_FREE(&state->estimates);
    ARRAY_FREE(&state->waits);
    ARRAY_FREE(&state->subjects);
    map_free(&state->subject_by_id);
    range_index_release(&state->process_index);
    range_index_release(&state->symbol_index);
    range_index_release(&state->bounds_index);
    line_notes_release(&state->lines);
    map_free(&state->module_by_id);
    map_free(&state->frame_by_id);
    ARRAY_FREE(&state->leaf_rows);
    map_free(&state->leaf_row_by_place);
    budget_charge(state->budget, &state->charged, 0);
}

static const struct process_info unknown_process;

/* The version that held, or else the nearest. */
static const struct range *find_version(const struct range_index *index, int32_t id, uint64_t time,
                                        struct interval *holds)
{
    const struct range_list list = range_index_list(index, (uint32_t)id);
    const size_t rank = range_list_rank(list, time);
    const struct range *last = rank > 0 ? &list.ranges[rank - 1] : NULL;
    const struct range *next = rank < list.count ? &list.ranges[rank] : NULL;
    if (next)
        interval_cut(holds, time, next->life.from);
    if (!last)
        return next;
    interval_cut(holds, time, last->life.from);
    interval_cut(holds, time, last->life.until);
    if (!next || time < last->life.until)
        return last;
    const uint64_t halfway = last->life.until + (next->life.from - last->life.until) / 2;
    interval_cut(holds, time, halfway);
    return time < halfway ? last : next;
}

const struct thread_note *segment_thread(const struct segment *segment, int32_t tid, uint64_t time)
{
    const struct range *version =
        find_version(&segment->state->lives.thread_index, tid, time, &ALL_TIME);
    return version ? &segment->state->lives.threads.items[version->item] : NULL;
}

static const struct process_info *find_process(const struct segment_state *state, int32_t pid,
                                               uint64_t time, struct interval *holds)
{
    const struct range *version = find_version(&state->process_index, pid, time, holds);
    return version ? state->processes.items[version->item].process : &unknown_process;
}

const struct process_info *segment_process(const struct segment *segment, int32_t pid,
                                           uint64_t time)
{
    return find_process(segment->state, pid, time, &ALL_TIME);
}

void segment_find_identity(const struct segment_state *state, int32_t tid, int32_t pid,
                           uint64_t time, struct identity *identity)
{
    *identity = (struct identity){.holds = ALL_TIME, .tid = tid, .given_pid = pid, .pid = pid};
    const struct range *version =
        find_version(&state->lives.thread_index, tid, time, &identity->holds);
    const struct thread_note *thread = version ? &state->lives.threads.items[version->item] : NULL;
    if (thread && pid == NO_PID)
        identity->pid = thread->pid;
    if (thread && *thread->comm && (thread->pid == identity->pid || thread->pid == NO_PID))
        identity->comm = thread->comm;
    if (tid == 0 && pid == NO_PID)
        identity->pid = 0;
    identity->process = find_process(state, identity->pid, time, &identity->holds);
}

const struct mapping_note *segment_mapping(const struct segment *segment, int32_t pid,
                                           uint64_t address, uint64_t time)
{
    const struct segment_state *state = segment->state;
    const struct range *range =
        range_index_find(&state->lives.mapping_index, (uint32_t)pid, address, time, &ALL_TIME);
    return range ? &state->lives.mappings.items[range->item] : NULL;
}

static struct known_module *find_module(const struct segment_state *state, uint32_t id)
{
    const uint32_t index = map_get(&state->module_by_id, id, 0);
    return index == MAP_MISSING ? NULL : &state->modules.items[index];
}

const struct module_note *segment_module(const struct segment *segment, uint32_t id)
{
    const struct known_module *module = find_module(segment->state, id);
    return module ? &module->note : NULL;
}

/* The kernel's offsets are not those of its file. */
static int seek_file(struct segment_state *state, struct known_module *module)
{
    if (module->has_sought_file || module->unnamed->in_kernel)
        return 0;
    module->has_sought_file = true;
    return symbol_files_find(state->symbol_files, &module->note, &module->file);
}

static void set_function(struct frame *frame, const struct function *function, uint64_t offset)
{
    frame->function = function;
    frame->symbol_offset = offset;
}

/* For code that the recording has no name for. */
static int name_otherwise(struct segment_state *state, struct known_module *module, uint64_t offset,
                          struct frame *frame)
{
    if (seek_file(state, module) < 0)
        return -ENOMEM;
    const struct function *unnamed = module->unnamed;
    const struct elf_function *local =
        module->file ? symbol_file_function(module->file, offset) : NULL;
    const struct range *bounds =
        range_index_find(&state->bounds_index, module->note.id, offset, 0, &ALL_TIME);
    char name[ELF_MAX_NAME + 1];
    if (local && *local->name) {
        if (!(frame->raw_name = names_text(state->names, elf_function_name(local, name))))
            return -ENOMEM;
        set_function(frame, names_function(state->names, name, unnamed->dso, false), local->offset);
    } else if (local || bounds) {
        const uint64_t start = local ? local->offset : bounds->start;
        set_function(frame, names_unnamed_function(state->names, unnamed, start), start);
    } else {
        frame->function = unnamed;
    }
    return frame->function ? 0 : -ENOMEM;
}

static int name_in_module(struct segment_state *state, struct known_module *module, uint64_t offset,
                          uint64_t time, struct frame *frame, struct interval *holds)
{
    const struct range *range =
        range_index_find(&state->symbol_index, module->note.id, offset, time, holds);
    if (!range)
        return name_otherwise(state, module, offset, frame);
    struct known_symbol *symbol = &state->symbols.items[range->item];
    if (!symbol->function)
        symbol->function = names_function(state->names, symbol->name, module->unnamed->dso,
                                          module->unnamed->in_kernel);
    frame->raw_name = symbol->name;
    set_function(frame, symbol->function, range->start);
    return frame->function ? 0 : -ENOMEM;
}

static int find_lines(struct segment_state *state, struct known_module *module, uint64_t offset,
                      struct frame *frame)
{
    if (module->unnamed->in_kernel)
        return 0;
    const int result =
        line_notes_find(&state->lines, state->names, &module->note, offset, &frame->lines);
    /* Where the host had the debug information, a server would know no more. */
    if (result < 0 || frame->lines ||
        (line_notes_has_module(&state->lines, module->note.id) &&
         state->symbol_files->files.count == 0))
        return result;
    if (seek_file(state, module) < 0)
        return -ENOMEM;
    return module->file ? symbol_file_lines(module->file, state->names, module->note.path, offset,
                                            &frame->lines)
                        : 0;
}

/* What has no lines is a stub, and no function of the language. */
static int name_in_runtime(struct segment_state *state, const struct known_module *module,
                           uint64_t offset, struct frame *frame)
{
    const struct range *range =
        range_index_find(&state->symbol_index, module->note.id, offset, 0, &ALL_TIME);
    frame->function = module->unnamed;
    if (!range)
        return 0;
    if (line_notes_find(&state->lines, state->names, &module->note, offset, &frame->lines) < 0)
        return -ENOMEM;
    struct known_symbol *symbol = &state->symbols.items[range->item];
    const struct code_lines *lines = frame->lines;
    if (!symbol->function)
        symbol->function =
            lines
                ? names_runtime_function(state->names, symbol->name,
                                         lines->items[lines->inlined_count].file, module->note.path)
                : names_function(state->names, symbol->name, module->note.path, false);
    frame->raw_name = symbol->name;
    set_function(frame, symbol->function, frame->offset);
    return frame->function ? 0 : -ENOMEM;
}

int segment_name_frame(struct segment_state *state, struct code_address code, uint64_t time,
                       struct frame *frame, struct interval *holds)
{
    *frame = (struct frame){.address = code.address, .function = state->unmapped[code.in_kernel]};
    if (!code.in_kernel && code.pid == NO_PID)
        return 0;
    const uint32_t owner = (uint32_t)(code.in_kernel ? KERNEL_PID : code.pid);
    const struct range *range = range_index_find(&state->lives.mapping_index, owner,
                                                 code.address - code.is_return, time, holds);
    const struct mapping_note *mapping = range ? &state->lives.mappings.items[range->item] : NULL;
    struct known_module *module = mapping ? find_module(state, mapping->module) : NULL;
    if (!module)
        return 0;
    if (!module->unnamed &&
        !(module->unnamed = names_function(state->names, NULL, module->note.path, code.in_kernel)))
        return -ENOMEM;
    frame->mapping = mapping;
    frame->module = &module->note;
    frame->offset = code.address - mapping->start + mapping->offset;
    const uint64_t offset = frame->offset - code.is_return;
    if (module->note.kind == MODULE_RUNTIME)
        return name_in_runtime(state, module, offset, frame);
    const int result = name_in_module(state, module, offset, time, frame, holds);
    return result < 0 ? result : find_lines(state, module, offset, frame);
}

uint64_t segment_unwound_leaf(const struct segment *segment, int32_t cpu, uint64_t sequence)
{
    const struct segment_state *state = segment->state;
    const uint32_t found = segment_notes_leaf(state, cpu, sequence);
    const uint32_t index =
        found == MAP_MISSING ? MAP_MISSING : map_get(&state->frame_by_id, found / 2, 0);
    return index == MAP_MISSING ? 0 : state->frames.items[index].address;
}

int segment_resolve(const struct segment *segment, int32_t pid, uint64_t address, uint64_t time,
                    struct frame *frame)
{
    const struct code_address code = {pid, pid == KERNEL_PID, false, address};
    return segment_name_frame(segment->state, code, time, frame, &ALL_TIME);
}

const struct wait_note *segment_waits(const struct segment *segment, size_t *count)
{
    *count = segment->state->waits.count;
    return segment->state->waits.items;
}

struct typed_visit {
    enum note_type type;
    note_visitor *visit;
    void *context;
};

static int visit_if_of_type(void *context, const struct note *note)
{
    const struct typed_visit *typed = context;
    return note->type == typed->type ? typed->visit(typed->context, note) : 0;
}

static int visit_as_written(const struct segment_state *state, struct typed_visit typed)
{
    ARRAY_FOR_EACH(payload, &state->payloads) {
        const int result = note_block_visit(buffer_bytes(payload), visit_if_of_type, &typed);
        /* Only the last can be malformed, and that was reported when it was loaded. */
        if (result < 0)
            return result == -EBADMSG ? 0 : result;
    }
    return 0;
}

int segment_visit_notes(const struct segment *segment, enum note_type type, note_visitor *visit,
                        void *context)
{
    const struct segment_state *state = segment->state;
    if (type != NOTE_THREAD && type != NOTE_PROCESS && type != NOTE_MAPPING)
        return visit_as_written(state, (struct typed_visit){type, visit, context});
    const struct range_index *index = type == NOTE_THREAD    ? &state->lives.thread_index
                                      : type == NOTE_PROCESS ? &state->process_index
                                                             : &state->lives.mapping_index;
    ARRAY_FOR_EACH(range, &index->ranges) {
        struct note note = {.type = type};
        if (type == NOTE_THREAD)
            note.thread = state->lives.threads.items[range->item];
        else if (type == NOTE_PROCESS)
            note.process = state->processes.items[range->item].note;
        else
            note.mapping = state->lives.mappings.items[range->item];
        const int result = visit(context, &note);
        if (result < 0)
            return result;
    }
    return 0;
}
