#include "daemon/symbols/unwinder.h"

#include <linux/perf_event.h>

/* Where in a dump each of DWARF's registers is. */
#if defined(__aarch64__)
#define DUMP_INDEX(number) (number)
#define DUMP_PC 32
#define HAS_LINK_REGISTER true
#define CODE_ADDRESS_BITS UINT64_C(0xffffffffffff) /* those above may hold a signature */
#else
static const uint8_t dump_indices[REGISTER_COUNT] = {0,  3,  2,  1,  4,  5,  6,  7, 9,
                                                     10, 11, 12, 13, 14, 15, 16, 8};
#define DUMP_INDEX(number) dump_indices[number]
#define DUMP_PC 8
#define HAS_LINK_REGISTER false
#define CODE_ADDRESS_BITS UINT64_MAX
#endif

struct unwinder {
    const struct symbol_job *job;
    call_frames_finder *find;
    void *context;
    uint64_t frames[UNWIND_MAX_FRAMES];
    uint32_t depth;
};

/* Of those that held the address since the dump's time, the first to end. */
static const struct unwind_mapping *find_mapping(const struct symbol_job *job, uint64_t address,
                                                 uint64_t time)
{
    const struct unwind_mapping *best = NULL;
    ARRAY_FOR_EACH(mapping, &job->mappings)
        if (address - mapping->start < mapping->size && time < mapping->until &&
            (!best || mapping->until < best->until))
            best = mapping;
    return best;
}

static enum step_result step_by_frame_pointer(struct frame_state *state)
{
    const uint64_t frame = state->registers[REGISTER_FP];
    if (frame < state->registers[REGISTER_SP] ||
        !frame_state_read(state, frame + sizeof frame, &state->pc) ||
        !frame_state_read(state, frame, &state->registers[REGISTER_FP]))
        return STEP_FAILED;
    state->registers[REGISTER_SP] = frame + 2 * sizeof frame;
    state->registers[REGISTER_RETURN] = state->pc;
    state->is_interrupted = false;
    return STEP_DONE;
}

static enum step_result step(const struct unwinder *unwinder, const struct unwind_mapping *mapping,
                             struct frame_state *state)
{
    const uint64_t offset = state->pc - !state->is_interrupted - mapping->start + mapping->offset;
    const bool is_file = unwinder->job->files.items[mapping->file].kind == MODULE_FILE;
    struct call_frames *frames = unwinder->find(unwinder->context, mapping->file);
    /* Without its file, nothing says whether the code keeps a frame pointer. */
    if (!frames)
        return is_file ? STEP_FAILED : step_by_frame_pointer(state);
    const enum step_result result = call_frames_step(frames, offset, state);
    if (result != STEP_NO_RULE)
        return result;
    /* PLT entries have no rules there, and no frames. */
    if (HAS_LINK_REGISTER && is_file && state->is_interrupted) {
        state->pc = state->registers[REGISTER_RETURN];
        state->is_interrupted = false;
        return STEP_DONE;
    }
    return step_by_frame_pointer(state);
}

/* Whether the walk reached the outermost frame. */
static bool walk(struct unwinder *unwinder, const struct stack_dump *dump)
{
    struct frame_state state = {.pc = dump->registers[DUMP_PC], .is_interrupted = true};
    for (int number = 0; number < REGISTER_COUNT; number++)
        state.registers[number] = dump->registers[DUMP_INDEX(number)];
    state.stack_address = state.registers[REGISTER_SP];
    state.stack = (struct bytes){unwinder->job->stack_bytes.data + dump->offset, dump->size};

    unwinder->frames[0] = state.pc;
    unwinder->depth = 1;
    const struct unwind_mapping *mapping = find_mapping(unwinder->job, state.pc, dump->time);
    while (mapping && dump->abi == PERF_SAMPLE_REGS_ABI_64) {
        const uint64_t pc = state.pc, sp = state.registers[REGISTER_SP];
        const enum step_result result = step(unwinder, mapping, &state);
        if (result != STEP_DONE)
            return result == STEP_OUTERMOST;
        state.pc &= CODE_ADDRESS_BITS;
        if (state.pc == 0)
            return true;
        if (unwinder->depth == UNWIND_MAX_FRAMES ||
            (state.pc == pc && state.registers[REGISTER_SP] == sp))
            return false;
        /* What is not code may be data, which must not be stored. */
        mapping = find_mapping(unwinder->job, state.pc - !state.is_interrupted, dump->time);
        if (mapping)
            unwinder->frames[unwinder->depth++] = state.pc;
    }
    return false;
}

void unwinder_answer(const struct symbol_job *job, call_frames_finder *find, void *context,
                     struct buffer *reply)
{
    struct unwinder unwinder = {.job = job, .find = find, .context = context};
    ARRAY_FOR_EACH(dump, &job->dumps) {
        const bool is_whole = walk(&unwinder, dump);
        reply_put_stack(reply, (struct stack){unwinder.frames, unwinder.depth}, !is_whole);
    }
}
