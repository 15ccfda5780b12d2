#include "lib/unwind/unwinder.h"

#include <linux/perf_event.h>

#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

enum {
    CACHE_BITS = 14,
    CACHE_LINE = 64,
    PREFETCH_SIZE = 1024,
    RECENT_BITS = 9,
    MAX_FIRST_FRAME_WORDS = 8,
    MAX_GENERATED_FRAME = 1 << 20,
};

struct cached_rule {
    uint64_t file;
    uint64_t place; /* 0 in a free entry */
    struct rule rule;
};

/* An address in a process's code. */
struct place {
    uint32_t file;
    uint64_t offset;
};

/* What a return address meant in the mappings of one process, in one call of unwinder_walk_all. */
struct recent_return {
    uint64_t pc;
    uint64_t mappings; /* the call's number, and the first of them */
    struct place place;
    struct rule rule;
};

struct unwinder {
    const struct machine *machine;
    uint64_t frames[UNWIND_MAX_FRAMES];
    uint64_t stack_pointers[UNWIND_MAX_FRAMES];
    uint64_t calls;
    struct recent_return recent[1 << RECENT_BITS];
    struct cached_rule cache[1 << CACHE_BITS][2]; /* the newer of a pair is first */
};

struct walk {
    struct unwinder *unwinder;
    const struct machine *machine;
    const struct unwind_source *source;
    const struct stack_dump *dump;
    struct frame_state state;
    uint64_t last_slot; /* where the last return address was */
    bool follows_all;   /* registers; without it, only sp and fp, which is nearly always enough */
    bool needed_more;
    uint32_t depth;
    uint32_t hidden;     /* frames that a runtime has left out */
    uint32_t sure_depth; /* if not 0, the later frames stand only if the walk ends whole */

    struct stack chain;
    uint64_t first_fp;
    uint32_t next_in_chain; /* 0 until the walk has left the copy */
};

struct unwinder *unwinder_new(const struct machine *machine)
{
    struct unwinder *unwinder = calloc(1, sizeof *unwinder);
    if (unwinder)
        unwinder->machine = machine;
    return unwinder;
}

void unwinder_free(struct unwinder *unwinder)
{
    free(unwinder);
}

/* Of the mappings that held the address since the dump's time, the first to end. */
static bool find_place(const struct walk *walk, uint64_t pc, bool is_return, struct place *place)
{
    const struct stack_dump *dump = walk->dump;
    const uint64_t address = pc - is_return;
    const struct unwind_mapping *best = NULL, *mapping = walk->source->mappings;
    if (!mapping)
        return false;
    mapping += dump->first_mapping;
    for (size_t i = 0; i < dump->ended_mappings; i++, mapping++)
        if (address - mapping->start < mapping->size && dump->time < mapping->until &&
            (!best || mapping->until < best->until))
            best = mapping;
    for (size_t count = dump->current_mappings; count > 1; count -= count / 2)
        mapping += mapping[count / 2].start <= address ? count / 2 : 0;
    if (!best && dump->current_mappings > 0 && address - mapping->start < mapping->size)
        best = mapping;
    if (!best)
        return false;
    *place = (struct place){best->file, pc - best->start + best->offset};
    if (best->file != UNWIND_NO_FILE &&
        walk->source->key(walk->source->context, best->file) == UNWIND_KEY_OF_NO_ELF)
        place->file = UNWIND_NO_FILE;
    return true;
}

static struct call_frames *open_file(const struct walk *walk, struct place place)
{
    return place.file == UNWIND_NO_FILE ? NULL
                                        : walk->source->open(walk->source->context, place.file);
}

static struct rule find_rule(const struct walk *walk, struct place place, bool is_return)
{
    if (place.file == UNWIND_NO_FILE)
        return (struct rule){.kind = RULE_FRAME_POINTER};
    const uint64_t file = walk->source->key(walk->source->context, place.file);
    const uint64_t tag = place.offset << 2 | (is_return ? 3 : 1);
    struct cached_rule *pair =
        walk->unwinder->cache[(file + tag) * HASH_FACTOR >> (64 - CACHE_BITS)];
    for (int i = 0; i < 2; i++)
        if (pair[i].place == tag && pair[i].file == file)
            return pair[i].rule;

    /* Without its file, nothing says whether the code keeps a frame pointer. */
    struct call_frames *frames = open_file(walk, place);
    if (!frames)
        return (struct rule){.kind = RULE_UNKNOWN};
    pair[1] = pair[0];
    pair[0] = (struct cached_rule){file, tag, call_frames_rule(frames, place.offset, is_return)};
    return pair[0].rule;
}

/* Most stacks of a process share their callers, so those are found in one step. */
static bool find_frame(const struct walk *walk, struct place *place, struct rule *rule)
{
    const struct frame_state *state = &walk->state;
    const uint64_t mappings = walk->unwinder->calls << 32 | walk->dump->first_mapping;
    const bool may_recur =
        state->is_return && walk->dump->ended_mappings == 0 && walk->dump->current_mappings > 0;
    struct recent_return *recent =
        &walk->unwinder->recent[(state->pc + mappings) * HASH_FACTOR >> (64 - RECENT_BITS)];
    if (may_recur && recent->pc == state->pc && recent->mappings == mappings) {
        *place = recent->place;
        *rule = recent->rule;
        return true;
    }
    if (!find_place(walk, state->pc, state->is_return, place))
        return false;
    *rule = find_rule(walk, *place, state->is_return);
    if (may_recur)
        *recent = (struct recent_return){state->pc, mappings, *place, *rule};
    return true;
}

/*
 * The kernel gives the return addresses that it found, but not where. So its walk is repeated as
 * far as the copy goes: that tells whether the first record beyond is the one that is wanted.
 */
static bool join_chain(struct walk *walk, uint64_t record)
{
    const uint64_t mask = walk->machine->address_mask;
    uint64_t fp = walk->first_fp, address;
    uint32_t next = 1;
    while (next < walk->chain.depth && frame_read(&walk->state, fp + 8, &address) &&
           frame_read(&walk->state, fp, &fp))
        if (((address ^ walk->chain.frames[next++]) & mask) != 0)
            return false;
    if (fp == record)
        walk->next_in_chain = next;
    return fp == record;
}

static bool step_along_chain(struct walk *walk)
{
    if (walk->next_in_chain >= walk->chain.depth)
        return false;
    walk->state.pc = walk->chain.frames[walk->next_in_chain++];
    walk->state.known = 0;
    return true;
}

static bool step_by_offsets(struct walk *walk, const struct rule *rule)
{
    const struct machine *machine = walk->machine;
    struct frame_state *state = &walk->state;
    if (walk->next_in_chain)
        return rule->has_record && step_along_chain(walk);
    walk->needed_more |= rule->cfa_register != machine->sp && rule->cfa_register != machine->fp &&
                         !frame_knows(state, rule->cfa_register);
    uint64_t cfa;
    if (frame_knows(state, rule->cfa_register))
        cfa = state->registers[rule->cfa_register] + (uint64_t)rule->cfa_offset;
    else if (rule->has_record && frame_knows(state, machine->fp))
        cfa = state->registers[machine->fp] - (uint64_t)rule->fp_offset;
    else
        return false;

    const uint64_t ra_slot = walk->last_slot = cfa + (uint64_t)rule->ra_offset;
    const bool is_in_register =
        machine->has_link_register && !state->is_return &&
        (rule->ra_offset == RULE_NOT_SAVED || ra_slot < state->registers[machine->sp]);
    if (is_in_register)
        state->pc = state->registers[machine->ra];
    else if (rule->ra_offset == RULE_NOT_SAVED)
        return false;
    else if (!frame_read(state, ra_slot, &state->pc))
        return join_chain(walk, ra_slot - 8) && step_along_chain(walk);

    const uint64_t fp_slot = cfa + (uint64_t)rule->fp_offset;
    if (rule->has_record && fp_slot == walk->first_fp && fp_slot + 8 == state->stack_address &&
        walk->chain.depth > 0) {
        /* Go on arm64 keeps its record just below sp, and so its caller's just below the CFA. */
        frame_set(state, machine->fp, walk->first_fp = cfa - 8);
        walk->chain = (struct stack){walk->chain.frames + 1, walk->chain.depth - 1};
    } else if (rule->fp_offset != RULE_NOT_SAVED) {
        frame_restore(state, machine->fp, fp_slot);
    }
    if (!walk->follows_all)
        state->known &= UINT64_C(1) << machine->fp;
    for (int i = 0; walk->follows_all && i < machine->preserved_count; i++)
        if (rule->preserved_offsets[i] == RULE_LOST)
            frame_forget(state, machine->preserved[i]);
        else if (rule->preserved_offsets[i] != RULE_NOT_SAVED)
            frame_restore(state, machine->preserved[i], cfa + (uint64_t)rule->preserved_offsets[i]);
    frame_set(state, machine->sp, cfa);
    if (rule->loses_sp)
        frame_forget(state, machine->sp);
    return true;
}

static bool step_by_record(struct walk *walk)
{
    const struct rule rule = rule_of_record(walk->machine);
    return step_by_offsets(walk, &rule);
}

static bool step_over_signal(struct walk *walk)
{
    const struct machine *machine = walk->machine;
    struct frame_state *state = &walk->state;
    const uint64_t sp = state->registers[machine->sp];
    if (!frame_knows(state, machine->sp))
        return false;
    for (unsigned number = 0; number < machine->register_count; number++) {
        uint64_t value;
        if (!frame_read(state, sp + UINT64_C(8) * machine->in_signal_frame[number], &value))
            return false;
        frame_set(state, number, value);
    }
    state->pc = state->registers[machine->pc];
    return true;
}

/* What a word of the stack would be, if it were a return address. */
struct candidate {
    uint64_t address;
    enum callee callee; /* CALLEE_NONE if it can be none */
    struct rule rule;
    bool is_generated;
};

static struct candidate examine(const struct walk *walk, uint64_t word)
{
    struct candidate candidate = {.address = word & walk->machine->address_mask};
    struct place place;
    uint64_t callee;
    if (!find_place(walk, candidate.address, true, &place))
        return candidate;
    candidate.rule = find_rule(walk, place, true);
    candidate.is_generated = place.file == UNWIND_NO_FILE;
    struct call_frames *frames = open_file(walk, place);
    candidate.callee = frames ? call_frames_callee(frames, place.offset, &callee) : CALLEE_UNKNOWN;
    return candidate;
}

static struct candidate examine_slot(const struct walk *walk, uint64_t address)
{
    uint64_t word;
    return frame_read(&walk->state, address, &word) ? examine(walk, word) : (struct candidate){0};
}

static bool is_native(const struct candidate *candidate)
{
    return candidate->callee != CALLEE_NONE && candidate->rule.kind != RULE_FRAME_POINTER &&
           !candidate->rule.is_inferred;
}

static bool return_to(struct walk *walk, uint64_t address, uint64_t sp)
{
    walk->state.pc = address;
    walk->last_slot = sp - 8;
    frame_set(&walk->state, walk->machine->sp, sp);
    return true;
}

/*
 * The function to which a C library first hands a thread never returns, so its instructions do
 * not give the size of its frame. But the frame is small, and its return address unmistakable.
 */
static bool step_to_outermost(struct walk *walk)
{
    const uint64_t sp = walk->state.registers[walk->machine->sp];
    for (uint64_t slot = sp; slot - sp < UINT64_C(8) * MAX_FIRST_FRAME_WORDS; slot += 8) {
        const struct candidate found = examine_slot(walk, slot);
        if (found.callee != CALLEE_NONE)
            return found.rule.kind == RULE_OUTERMOST && return_to(walk, found.address, slot + 8);
    }
    return false;
}

/*
 * The return address of a function that has no frame to speak of, and how much it has on the stack.
 * The same words of one that has a frame may be left over from earlier calls.
 */
static struct candidate find_frameless_return(const struct walk *walk, uint64_t *size)
{
    const struct machine *machine = walk->machine;
    const struct frame_state *state = &walk->state;
    const uint64_t sp = state->registers[machine->sp], fp = state->registers[machine->fp];
    struct candidate found = {0};
    *size = 0;
    if (machine->has_link_register) {
        if (!state->is_return)
            found = examine(walk, state->registers[machine->ra]);
    } else {
        /* A call is made from an aligned stack, so a caller has at least one word. */
        for (*size = state->is_return ? 16 : 8; fp != sp; *size += 8) {
            found = examine_slot(walk, sp + *size - 8);
            if (found.callee != CALLEE_NONE || *size == 16)
                break;
        }
    }
    /* This code has no table, so a call to a function that has one was not for it. */
    return found.callee == CALLEE_UNKNOWN ? found : (struct candidate){0};
}

/* Generated code, as a rule, keeps a frame pointer. But not in small stubs, nor at either end. */
static bool step_without_rule(struct walk *walk, bool may_have_record)
{
    const struct machine *machine = walk->machine;
    struct frame_state *state = &walk->state;
    if (walk->next_in_chain || !frame_knows(state, machine->sp))
        return may_have_record && step_by_record(walk);
    const uint64_t sp = state->registers[machine->sp], fp = state->registers[machine->fp];
    may_have_record &=
        frame_knows(state, machine->fp) && fp % 8 == 0 && fp - sp < MAX_GENERATED_FRAME;
    const struct candidate recorded =
        may_have_record ? examine_slot(walk, fp + 8) : (struct candidate){0};
    /* Such a record is that of a caller, whose frame pointer has been left alone. */
    const bool is_in_copy = fp + 16 - state->stack_address <= state->stack.size;
    may_have_record &=
        recorded.callee != CALLEE_WITH_RECORD &&
        (recorded.callee != CALLEE_NONE || !is_in_copy || recorded.rule.kind == RULE_SIGNAL);
    if (!may_have_record && state->is_return && step_to_outermost(walk))
        return true;

    uint64_t size, top = 0;
    const struct candidate near = find_frameless_return(walk, &size);
    if (near.callee == CALLEE_NONE ||
        (may_have_record && near.address == recorded.address && machine->has_link_register))
        return may_have_record && step_by_record(walk);
    if (size == 16 && frame_read(state, sp, &top) && top == fp && !state->is_return)
        return return_to(walk, near.address, sp + size); /* it has only just pushed fp */
    if (is_native(&near) && (!may_have_record || is_native(&recorded))) {
        walk->sure_depth = walk->sure_depth ? walk->sure_depth : walk->depth;
        return return_to(walk, near.address, sp + size);
    }
    if (size == 8 && !is_native(&near))
        return may_have_record && return_to(walk, near.address, sp + size);
    return may_have_record && step_by_record(walk);
}

/* Whether the address follows a direct call within that file, and of what. */
static bool find_callee(const struct walk *walk, uint64_t address, uint32_t file, uint64_t *callee)
{
    struct place place;
    struct call_frames *frames = find_place(walk, address, true, &place) && place.file == file
                                     ? open_file(walk, place)
                                     : NULL;
    return frames && call_frames_callee(frames, place.offset, callee) >= CALLEE_DESCRIBED;
}

/* Until the switch is made, the function's return address is on top of the stack. */
static bool step_before_go_switch(struct walk *walk, struct place place, const struct rule *rule)
{
    const uint64_t sp = walk->state.registers[walk->machine->sp];
    uint64_t top, callee;
    return frame_knows(&walk->state, walk->machine->sp) && frame_read(&walk->state, sp, &top) &&
           find_callee(walk, top, place.file, &callee) &&
           callee == place.offset - (uint64_t)rule->cfa_offset && return_to(walk, top, sp + 8);
}

/*
 * For a Go function without a frame, whose return address is out of reach. The caller's record
 * gives the caller's own return address, and the call before that names the caller. A goroutine's
 * first function was not called, but the closure that it passed to the switch names it.
 */
static bool step_over_go_caller(struct walk *walk, struct place place, const struct rule *rule)
{
    uint64_t *frames = walk->unwinder->frames;
    const uint64_t base = walk->state.pc - place.offset;
    uint64_t caller;
    if (walk->depth + 2 > UNWIND_MAX_FRAMES || !step_by_record(walk))
        return false;
    if (!find_callee(walk, walk->state.pc, place.file, &caller)) {
        const struct call_frames *file = open_file(walk, place);
        if (!file || rule->kind != RULE_GO_SWITCH || walk->depth < 2 ||
            !call_frames_closure_parent(file, frames[walk->depth - 2] - base, &caller))
            return false;
    }
    walk->unwinder->stack_pointers[walk->depth] = 0;
    frames[walk->depth++] = base + caller + 1;
    return true;
}

static enum unwind_outcome step_by_runtime(struct walk *walk)
{
    const struct unwind_source *source = walk->source;
    uint64_t *last = &walk->unwinder->frames[walk->depth - 1], frame = *last;
    const enum unwind_outcome outcome =
        source->step(source->step_context, walk->dump, &walk->state, &frame);
    if (frame != UNWIND_HIDDEN)
        *last = frame;
    else if (walk->depth > 1 && ++walk->hidden < UNWIND_MAX_FRAMES)
        walk->depth--;
    if (outcome != UNWIND_BY_RECORD)
        return outcome;
    walk->state.is_return = true;
    return step_by_record(walk) ? UNWIND_STEPPED : UNWIND_STUCK;
}

/* Turns the state into the caller's. */
static bool step(struct walk *walk, struct place place, const struct rule *rule)
{
    struct call_frames *frames;
    bool is_done;
    if (place.file == UNWIND_NO_FILE && walk->dump->runtime_count > 0 && walk->source->step) {
        const enum unwind_outcome outcome = step_by_runtime(walk);
        walk->state.pc &= walk->machine->address_mask;
        if (outcome != UNWIND_NOT_MINE)
            return outcome == UNWIND_STEPPED;
    }
    switch (rule->kind) {
    case RULE_OFFSETS:
        is_done = step_by_offsets(walk, rule) ||
                  (rule->is_frameless_go && step_over_go_caller(walk, place, rule));
        break;
    case RULE_SIGNAL:
        is_done = step_over_signal(walk);
        break;
    case RULE_GO_SWITCH:
        is_done = step_before_go_switch(walk, place, rule) ||
                  (rule->has_record && step_over_go_caller(walk, place, rule));
        break;
    case RULE_EXPRESSION:
        frames = open_file(walk, place);
        walk->needed_more |= walk->depth > 1;
        is_done = frames && call_frames_evaluate(frames, place.offset, &walk->state);
        break;
    default:
        is_done = (place.file == UNWIND_NO_FILE || open_file(walk, place)) &&
                  step_without_rule(walk, rule->kind == RULE_FRAME_POINTER);
    }
    walk->state.pc &= walk->machine->address_mask;
    walk->state.is_return = rule->kind != RULE_SIGNAL && !rule->interrupts;
    return is_done;
}

static bool walk_frames(struct walk *walk)
{
    struct frame_state *state = &walk->state;
    uint64_t *frames = walk->unwinder->frames;
    struct place place;
    struct rule rule;
    if (!find_frame(walk, &place, &rule))
        return false;
    for (;;) {
        if (rule.kind == RULE_OUTERMOST)
            return true;
        /* No call comes before a trampoline, so the byte before it is another function's. */
        frames[walk->depth - 1] += rule.kind == RULE_SIGNAL && state->is_return;

        const uint64_t pc = state->pc, sp = state->registers[walk->machine->sp];
        if (walk->depth == UNWIND_MAX_FRAMES || !step(walk, place, &rule))
            return rule.kind == RULE_GO_SWITCH && !rule.has_record;
        if (state->pc == 0) /* as coroutines and some runtimes mark the end */
            return rule.kind == RULE_OFFSETS && !rule.is_inferred && !walk->sure_depth;
        const bool is_stuck = frame_knows(state, walk->machine->sp) && state->pc == pc &&
                              state->registers[walk->machine->sp] == sp;
        /* What is not code may be data, which must not be stored. */
        if (is_stuck || !find_frame(walk, &place, &rule))
            return false;
        walk->unwinder->stack_pointers[walk->depth] =
            frame_knows(state, walk->machine->sp) ? state->registers[walk->machine->sp] : 0;
        frames[walk->depth++] = state->pc + !state->is_return;
    }
}

/* A 32-bit process has only the kernel's chain, which gives no sign of being whole. */
static void copy_chain(struct walk *walk)
{
    struct place place;
    while (walk->depth < MIN(walk->chain.depth, (uint32_t)UNWIND_MAX_FRAMES) &&
           find_place(walk, walk->chain.frames[walk->depth], true, &place)) {
        walk->unwinder->frames[walk->depth] = walk->chain.frames[walk->depth];
        walk->unwinder->stack_pointers[walk->depth++] = 0;
    }
}

static struct unwound walk_dump(struct unwinder *unwinder, const struct unwind_source *source,
                                const struct stack_dump *dump, bool *follows_all)
{
    const struct machine *machine = unwinder->machine;
    struct stack_copy copy;
    if (!stack_dump_find(dump, source->pool, &copy) ||
        dump->register_count != machine->register_count)
        return (struct unwound){0};
    struct walk walk = {
        unwinder,           machine, source, dump, .follows_all = *follows_all, .depth = 1,
        .chain = copy.chain};
    struct frame_state *state = &walk.state;
    for (unsigned number = 0; number < machine->register_count; number++)
        frame_set(state, number,
                  load_integer(copy.registers.data + (size_t)8 * machine->in_sample[number], 8,
                               HOST_IS_BIG_ENDIAN));
    state->pc = unwinder->frames[0] = state->registers[machine->pc];
    state->stack_address = unwinder->stack_pointers[0] = state->registers[machine->sp];
    state->stack = copy.stack;
    walk.first_fp = state->registers[machine->fp];

    /* A thread that is ending or loading a program has no user stack, only the old registers. */
    struct place place;
    if (copy.stack.size == 0 &&
        (copy.chain.depth == 0 || !find_place(&walk, state->pc, false, &place)))
        return (struct unwound){.is_whole = true};

    bool is_whole = false;
    if (dump->abi == PERF_SAMPLE_REGS_ABI_64)
        is_whole = walk_frames(&walk);
    else
        copy_chain(&walk);
    *follows_all = walk.needed_more;
    const uint32_t depth = is_whole || !walk.sure_depth ? walk.depth : walk.sure_depth;
    uint64_t last;
    const bool ends_in_copy = is_whole && frame_read(state, walk.last_slot, &last) &&
                              (last & machine->address_mask) == state->pc;
    return (struct unwound){{unwinder->frames, depth},
                            is_whole,
                            ends_in_copy ? (uint32_t)(walk.last_slot + 8 - state->stack_address)
                                         : 0,
                            unwinder->stack_pointers};
}

/* Most of a walk's time would otherwise go in waiting for memory, one frame after another. */
static void prefetch(struct bytes pool, const struct stack_dump *dump)
{
    const size_t size = MIN(dump->stack_size, (uint32_t)PREFETCH_SIZE);
    for (size_t at = dump->offset; at - dump->offset < size && at < pool.size; at += CACHE_LINE)
        __builtin_prefetch(pool.data + at);
}

void unwinder_walk_all(struct unwinder *unwinder, const struct unwind_source *source,
                       const struct stack_dump *dumps, size_t count, unwound_visitor *visit,
                       void *context)
{
    unwinder->calls++;
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count)
            prefetch(source->pool, &dumps[i + 1]);
        bool follows_all = false;
        struct unwound unwound = walk_dump(unwinder, source, &dumps[i], &follows_all);
        if (!unwound.is_whole && follows_all)
            unwound = walk_dump(unwinder, source, &dumps[i], &follows_all);
        visit(context, unwound);
    }
}
