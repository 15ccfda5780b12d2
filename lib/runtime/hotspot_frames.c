#include "lib/runtime/hotspot_frames.h"

#include "lib/base/clock.h"
#include "lib/runtime/hotspot_inlining.h"
#include "lib/unwind/instruction.h"

/* What could not be confirmed, because the JVM has gone, is trusted if it was this lately. */
#define TRUST_UNCONFIRMED_FOR (15 * SECOND)

enum {
    MAX_PROLOGUE = 64, /* instructions */
    MAX_EPILOGUE = 12,
    MAX_FOLLOWED = 256,
    MAX_SEARCHED = 2048, /* bytes of stack */
    MAX_SEARCHED_BELOW_VM = 64,
    MAX_MONITORS = 16, /* of one frame */
    MONITOR_SIZE = 16, /* a word of the lock's, and then the object */

    /* An interpreted frame, in bytes below its frame pointer. */
    SENDER_SP = 8,
    LAST_SP = 16,
    METHOD = 24,
    BYTECODE_X86 = 64,
    BYTECODE_ARM64 = 72,
    /* The registers that hold the current bytecode's address. */
    BYTECODE_REGISTER_X86 = 13,
    BYTECODE_REGISTER_ARM64 = 22,
};

struct step {
    struct hotspot_frames *frames;
    struct hotspot_vm *vm;
    const struct machine *machine;
    struct frame_state *state;
    uint64_t time;
    uint64_t sp;
    uint64_t fp; /* 0 if it is not known */
};

/* What the registers are in a caller. */
struct caller {
    uint64_t pc; /* 0 if there is none */
    uint64_t sp;
    uint64_t fp;
};

/* What an address would be, if it were a return address. */
enum return_kind {
    RETURN_NONE,
    RETURN_FROM_STUB, /* in compiled code, after a call that the JVM does not describe */
    RETURN_TO_STUB,
    RETURN_TO_COMPILED,
    RETURN_TO_INTERPRETER,
    RETURN_TO_VM,
};

static bool is_in_interpreter(const struct hotspot_vm *vm, uint64_t address)
{
    return address - vm->interpreter < vm->interpreter_size;
}

static uint64_t word_at(const struct step *step, uint64_t address)
{
    uint64_t word = 0;
    frame_read(step->state, address, &word);
    return word;
}

static bool is_deopt_handler(const struct code_blob *blob, uint32_t offset)
{
    return offset == blob->deopt_handlers[0] || offset == blob->deopt_handlers[1];
}

static struct known_return *slot_of_return(const struct hotspot_frames *frames, uint64_t address)
{
    return &frames->returns[address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - KNOWN_RETURN_BITS)];
}

static const struct known_return *find_return(const struct hotspot_frames *frames, uint64_t address)
{
    const struct known_return *known = frames->returns ? slot_of_return(frames, address) : NULL;
    return known && address != 0 && known->address == address ? known : NULL;
}

static void remember_return(struct hotspot_frames *frames, struct known_return known)
{
    if (frames->returns ||
        (frames->returns = calloc(1U << KNOWN_RETURN_BITS, sizeof *frames->returns)))
        *slot_of_return(frames, known.address) = known;
}

static enum return_kind examine(const struct step *step, uint64_t word)
{
    const uint64_t address = word & step->machine->address_mask;
    if (find_return(step->frames, address))
        return RETURN_TO_COMPILED;
    if (address == step->vm->call_stub_return)
        return RETURN_TO_VM;
    if (is_in_interpreter(step->vm, address))
        return RETURN_TO_INTERPRETER;
    const struct code_blob *blob = hotspot_has_code_at(step->vm, address)
                                       ? code_blob_at(&step->frames->blobs, step->vm, address)
                                       : NULL;
    const uint32_t offset = blob ? (uint32_t)(address - blob->start) : 0;
    if (!blob || offset < blob->code)
        return RETURN_NONE;
    if (blob->kind != BLOB_COMPILED)
        return blob->kind == BLOB_STUB ? RETURN_TO_STUB : RETURN_TO_COMPILED;
    if (code_blob_place_at(blob, offset) || is_deopt_handler(blob, offset))
        return RETURN_TO_COMPILED;
    /* A call out of the blob has a target that is no offset in it. */
    const struct instruction near = instruction_at(
        step->machine, blob->bytes, offset - (step->machine->has_link_register ? 4 : 5));
    return near.flow == FLOW_CALL ||
                   instruction_call_before(step->machine, blob->bytes, offset).flow != FLOW_UNKNOWN
               ? RETURN_FROM_STUB
               : RETURN_NONE;
}

static enum unwind_outcome move_to(const struct step *step, struct caller caller)
{
    struct frame_state *state = step->state;
    if (caller.sp < step->sp || (caller.sp == step->sp && state->is_return))
        return UNWIND_STUCK;
    state->known = 0;
    state->pc = caller.pc;
    step->frames->last_caller = caller.pc & step->machine->address_mask;
    state->is_return = true;
    frame_set(state, step->machine->sp, caller.sp);
    frame_set(state, step->machine->fp, caller.fp);
    return UNWIND_STEPPED;
}

static enum unwind_outcome return_to(const struct step *step, struct caller caller)
{
    return examine(step, caller.pc) == RETURN_NONE ? UNWIND_STUCK : move_to(step, caller);
}

/* Every whole frame ends with the caller's frame pointer and the return address. */
static struct caller caller_by_record(const struct step *step, uint64_t record)
{
    return (struct caller){word_at(step, record + 8), record + 16, word_at(step, record)};
}

/* For code that has taken so many bytes of the stack, and has saved nothing. */
static struct caller caller_without_frame(const struct step *step, uint64_t taken)
{
    const uint64_t sp = step->sp + taken;
    return step->machine->has_link_register
               ? (struct caller){step->state->registers[step->machine->ra], sp, step->fp}
               : (struct caller){word_at(step, sp), sp + 8, step->fp};
}

/* If a return is just ahead, the frame is being taken down, and the instructions tell how far. */
static struct caller caller_in_epilogue(const struct step *step, const struct code_blob *blob,
                                        uint32_t offset)
{
    const struct machine *machine = step->machine;
    struct caller caller = {step->state->registers[machine->ra], step->sp, step->fp};
    for (int i = 0; i < MAX_EPILOGUE; i++) {
        const struct instruction next = instruction_at(machine, blob->bytes, offset);
        if (next.flow == FLOW_RETURN)
            return machine->has_link_register
                       ? caller
                       : (struct caller){word_at(step, caller.sp), caller.sp + 8, caller.fp};
        if ((next.flow != FLOW_NEXT && next.flow != FLOW_BRANCH) || next.source > STACK_FROM_FP ||
            next.sp_change < 0)
            break;
        if (next.source == STACK_FROM_FP)
            caller.sp = caller.fp + (uint64_t)next.source_offset;
        for (int moved = 0; next.is_load && moved < next.moved_count; moved++) {
            const uint64_t word = word_at(step, caller.sp + (uint64_t)(next.slot + 8 * moved));
            if (next.moved[moved] == machine->fp)
                caller.fp = word;
            else if (next.moved[moved] == machine->ra)
                caller.pc = word;
        }
        caller.sp += (uint64_t)next.sp_change;
        offset += next.size;
    }
    return (struct caller){0};
}

/* Until the frame is complete, the instructions since the entry tell how much of it there is. */
static struct caller caller_in_prologue(const struct step *step, const struct code_blob *blob,
                                        uint32_t entry, uint32_t offset)
{
    uint64_t taken = 0;
    bool has_moved_fp = false;
    for (int i = 0; entry < offset; i++) {
        const struct instruction next = instruction_at(step->machine, blob->bytes, entry);
        if (next.size == 0 || i == MAX_PROLOGUE)
            return (struct caller){0};
        if (instruction_is_call(&next))
            return (struct caller){0};
        taken -= (uint64_t)next.sp_change;
        has_moved_fp |= next.source == STACK_TO_FP;
        entry += next.size;
    }
    return has_moved_fp ? caller_by_record(step, step->fp) : caller_without_frame(step, taken);
}

static bool moves_fp(const struct step *step, const struct instruction *instruction)
{
    return instruction->moved_count > 0 && instruction->moved[0] == step->machine->fp;
}

/* Whether it frees all of the frame but its record, which the next instruction pops. */
static bool starts_epilogue(const struct step *step, const struct code_blob *blob, uint32_t offset,
                            struct instruction first)
{
    if ((int64_t)first.sp_change + 16 != blob->frame_size)
        return false;
    const struct instruction second =
        instruction_at(step->machine, blob->bytes, offset + first.size);
    return second.is_load && moves_fp(step, &second);
}

/* Around a call to a stub, or a comparison of strings, code pushes what it soon pops again. */
static uint64_t find_pushed(const struct step *step, const struct code_blob *blob, uint32_t offset)
{
    int64_t popped = 0;
    for (int i = 0; i < MAX_FOLLOWED; i++) {
        const struct instruction next = instruction_at(step->machine, blob->bytes, offset);
        const bool is_jump = next.flow == FLOW_JUMP;
        if (next.flow == FLOW_UNKNOWN || next.flow == FLOW_RETURN ||
            starts_epilogue(step, blob, offset, next) || (is_jump && step->state->is_return) ||
            ((is_jump || next.flow == FLOW_BRANCH) && popped > 0))
            break;
        popped += next.sp_change;
        offset = is_jump && next.target > offset ? (uint32_t)next.target : offset + next.size;
    }
    return popped > 0 ? (uint64_t)popped : 0;
}

static enum unwind_outcome leave_whole_frame(const struct step *step, const struct code_blob *blob,
                                             uint32_t offset, bool is_described)
{
    uint64_t record = step->sp + blob->frame_size - 16, unused;
    if (is_described && record == step->fp)
        step->frames->keeps_frame_pointers = true;
    if (!frame_read(step->state, record + 8, &unused))
        return record == step->fp && step->frames->keeps_frame_pointers ? UNWIND_BY_RECORD
                                                                        : UNWIND_STUCK;
    if (!is_described && blob->kind == BLOB_COMPILED &&
        (step->state->is_return || examine(step, word_at(step, record + 8)) == RETURN_NONE)) {
        const uint64_t pushed = find_pushed(step, blob, offset);
        const bool is_stale =
            pushed > 0 && step->state->is_return && pushed + 16 < blob->frame_size;
        if ((is_stale || examine(step, word_at(step, record + 8)) == RETURN_NONE) &&
            examine(step, word_at(step, record + pushed + 8)) != RETURN_NONE)
            record += pushed;
    }
    return return_to(step, caller_by_record(step, record));
}

/* For a thread that was stopped in a blob whose frames have a known size. */
static enum unwind_outcome leave_leaf(const struct step *step, const struct code_blob *blob,
                                      uint32_t offset)
{
    const uint32_t entry = blob->kind == BLOB_STUB ? blob->code : blob->entry;
    if (offset <= entry || (blob->kind == BLOB_COMPILED && offset >= blob->stubs))
        return return_to(step, caller_without_frame(step, 0));
    struct caller caller = {0};
    if (offset < blob->frame_complete)
        caller = caller_in_prologue(step, blob, entry, offset);
    if (caller.pc == 0)
        caller = caller_in_epilogue(step, blob, offset);
    if (caller.pc != 0)
        return return_to(step, caller);
    /* The wrapper of a native method, and a stub, point the frame pointer at their record. */
    if (blob->kind != BLOB_COMPILED && step->fp - step->sp <= blob->frame_size - 16)
        return return_to(step, caller_by_record(step, step->fp));
    return leave_whole_frame(step, blob, offset, false);
}

static bool has_return(const struct step *step, uint64_t until, enum return_kind kind)
{
    if (until - step->sp > MAX_SEARCHED)
        return true;
    for (uint64_t slot = step->sp; slot < until; slot += 8)
        if (examine(step, word_at(step, slot)) == kind)
            return true;
    return false;
}

/* A frame pointer that compiled code has left alone leads past its frames, which this shows. */
static bool has_compiled_frames(const struct step *step, uint64_t until)
{
    return has_return(step, until, RETURN_TO_COMPILED);
}

/* A stub of unknown size has either no frame at all, or one that the frame pointer leads to. */
static enum unwind_outcome leave_stub_leaf(const struct step *step, const struct code_blob *blob,
                                           uint32_t offset)
{
    const struct caller frameless = caller_without_frame(step, 0);
    if (strstr(blob->name, "I2C/C2I")) /* it moves the stack, which only a compiled caller minds */
        return examine(step, frameless.pc) >= RETURN_TO_INTERPRETER ? return_to(step, frameless)
                                                                    : UNWIND_STUCK;
    const struct instruction next = instruction_at(step->machine, blob->bytes, offset);
    const bool saves_fp = !next.is_load && moves_fp(step, &next);
    if (blob->kind != BLOB_STUB || saves_fp || strstr(blob->name, "table") ||
        strstr(blob->name, "adapters") || strstr(blob->name, "InlineCache"))
        return return_to(step, frameless);
    if (next.source == STACK_TO_FP)
        return return_to(step, caller_by_record(step, step->sp));
    const struct caller leaving = caller_in_epilogue(step, blob, offset);
    if (hotspot_has_code_at(step->vm, leaving.pc))
        return return_to(step, leaving);
    /* The JVM's own code calls a few stubs too, such as the one that flushes caches. */
    if (leaving.pc != 0)
        return move_to(step, leaving);

    const struct caller recorded = caller_by_record(step, step->fp);
    const enum return_kind kind =
        step->fp - step->sp <= MAX_SEARCHED ? examine(step, recorded.pc) : RETURN_NONE;
    const bool may_be_frameless =
        frameless.pc != recorded.pc && examine(step, frameless.pc) != RETURN_NONE;
    if (kind == RETURN_FROM_STUB ||
        (kind != RETURN_NONE && !may_be_frameless && !has_compiled_frames(step, step->fp)))
        return return_to(step, recorded);
    if (!hotspot_has_code_at(step->vm, frameless.pc) &&
        !hotspot_has_code_at(step->vm, recorded.pc) &&
        !has_compiled_frames(step, step->sp + MAX_SEARCHED_BELOW_VM))
        return UNWIND_NOT_MINE;
    return return_to(step, frameless);
}

static enum unwind_outcome leave_blob(const struct step *step, const struct code_blob *blob,
                                      uint32_t offset, bool is_described)
{
    if (!frame_knows(step->state, step->machine->sp))
        return step->frames->keeps_frame_pointers ? UNWIND_BY_RECORD : UNWIND_STUCK;
    if (!step->state->is_return)
        return blob->frame_size > 0 ? leave_leaf(step, blob, offset)
                                    : leave_stub_leaf(step, blob, offset);
    if (blob->kind == BLOB_STUB && strstr(blob->name, "pcall")) /* from native code into Java */
        return UNWIND_BY_RECORD;
    if (blob->frame_size > 0)
        return leave_whole_frame(step, blob, offset, is_described);
    /* The older frames of a virtual thread are in the Java heap, which is not read. */
    if (strstr(blob->name, "ontinuation") || step->fp - step->sp > MAX_SEARCHED)
        return UNWIND_STUCK;
    struct caller caller = caller_by_record(step, step->fp);
    /* On x86-64 the stub of a method's entry barrier pushes a mark before its record. */
    if (caller.pc == UINT64_MAX)
        caller = (struct caller){word_at(step, caller.sp), caller.sp + 8, caller.fp};
    /* The stub that passes an exception on has no frame, so that record is an older one. */
    if (examine(step, caller.pc) != RETURN_FROM_STUB &&
        (has_compiled_frames(step, step->fp) || has_return(step, step->fp, RETURN_TO_INTERPRETER)))
        return UNWIND_STUCK;
    return return_to(step, caller);
}

static uint64_t recall(const struct step *step, uint64_t key, uint32_t subkey)
{
    const uint32_t index = map_get(&step->frames->named_by_place, key, subkey);
    return index == MAP_MISSING ? 0 : step->frames->named.items[index];
}

static uint64_t remember(const struct step *step, uint64_t key, uint32_t subkey, uint64_t frame)
{
    struct hotspot_frames *frames = step->frames;
    if (frame != 0 && ARRAY_PUSH(&frames->named, frame))
        map_put(&frames->named_by_place, key, subkey, (uint32_t)frames->named.count - 1);
    return frame;
}

/*
 * Whether the blob that is there now is the one that the sample ran. A lasting class's method can
 * still be compiled into the place of one that was unloaded; but not so that a return address
 * happens to be one of its own.
 */
static bool is_sure(const struct step *step, struct code_blob *blob,
                    const struct java_method *method, bool is_described)
{
    const struct hotspot_vm *vm = step->vm;
    const bool is_lasting = method->life != CLASS_FLEETING;
    if (is_lasting && is_described) {
        blob->likely_from = MIN(blob->likely_from, step->time);
        return step->time >= blob->replaced;
    }
    if (vm->is_unreadable && blob->confirmed < vm->now &&
        ((!is_lasting && vm->unloaded != 0) ||
         blob->confirmed + TRUST_UNCONFIRMED_FOR < step->time))
        return false;
    return step->time >= MAX(blob->replaced, is_lasting ? blob->likely_from : blob->sure_from);
}

/* Whether every method that is there now was there for the sample, so that names can be shared. */
static bool is_calm(const struct step *step)
{
    const struct hotspot_vm *vm = step->vm;
    return step->time >= MAX(vm->calm_since, vm->unloaded) &&
           !(vm->is_unreadable && vm->unloaded != 0);
}

/* The blob's method and those inlined at the offset. 0 if they are in doubt. */
static uint64_t name_compiled(const struct step *step, struct code_blob *blob, uint32_t offset,
                              const struct described_place *place)
{
    const bool is_described = place != NULL;
    struct java_methods *methods = &step->frames->methods;
    const struct java_method *own =
        java_method_at(methods, step->vm, blob->method, blob->first_seen);
    if (!own)
        return 0;
    /* A blob outlasts its class, so the method may have been read anew, from memory used again. */
    if (!is_sure(step, blob, own, is_described) ||
        !java_method_is_sure(own, step->vm, step->time)) {
        step->vm->lacks_names = true;
        return 0;
    }
    const uint32_t key = offset << 1 | is_described;
    const uint64_t known = is_calm(step) ? recall(step, blob->start, key) : 0;
    if (known != 0 && is_described && own->life != CLASS_FLEETING &&
        step->state->pc == blob->start + place->offset)
        remember_return(step->frames, (struct known_return){step->state->pc, blob, known});
    if (known != 0)
        return known;

    struct inlined_calls found;
    found.count = 0;
    if (place)
        code_blob_calls(blob, step->vm, place->scope, &found);
    else if (blob->kind == BLOB_COMPILED && offset >= blob->frame_complete && offset < blob->stubs)
        inlining_at(&step->frames->blobs, blob, step->vm, offset - step->state->is_return, &found);
    if (found.count == 0)
        found.items[found.count++] = (struct inlined_call){blob->method, UINT32_MAX, false};
    const struct inlined_call *inlined = found.items;
    /* From the outermost in, for as long as they can be read. */
    struct runtime_call calls[MAX_INLINED];
    size_t first = found.count;
    for (const struct java_method *method;
         first > 0 &&
         (method = java_method_at(methods, step->vm, inlined[first - 1].method, blob->first_seen));
         first--) {
        /* A method is often compiled anew into the same place, with another class's inlined. */
        if (!java_method_is_sure(method, step->vm, step->time)) {
            step->vm->lacks_names = true;
            break;
        }
        calls[first - 1] = java_method_call(method, step->vm, inlined[first - 1].bytecode);
        calls[first - 1].holds_monitor = inlined[first - 1].holds_monitor;
    }
    const uint64_t frame = runtime_frame(step->vm->process, calls + first, found.count - first);
    return is_calm(step) ? remember(step, blob->start, key, frame) : frame;
}

static enum unwind_outcome step_in_blob(const struct step *step, uint64_t *frame)
{
    const struct frame_state *state = step->state;
    const struct known_return *known =
        state->is_return ? find_return(step->frames, state->pc) : NULL;
    if (known && step->time >= known->blob->replaced && is_calm(step)) {
        known->blob->likely_from = MIN(known->blob->likely_from, step->time);
        *frame = known->frame;
        return leave_blob(step, known->blob, (uint32_t)(state->pc - known->blob->start), true);
    }
    struct code_blob *blob = code_blob_at(&step->frames->blobs, step->vm, state->pc);
    if (!blob)
        return UNWIND_STUCK;
    uint32_t offset = (uint32_t)(state->pc - blob->start);
    if (blob->kind == BLOB_STUB) {
        const uint64_t stub =
            state->is_return ? UNWIND_HIDDEN : runtime_stub_frame(step->vm->process, blob->name);
        if (step->time >= blob->replaced && (stub != 0 || state->is_return))
            *frame = stub;
        return leave_blob(step, blob, offset, false);
    }

    if (state->is_return && is_deopt_handler(blob, offset))
        offset = (uint32_t)(word_at(step, step->sp + blob->original_pc) - blob->start);
    const struct described_place *place =
        state->is_return ? code_blob_place_at(blob, offset) : NULL;
    const uint64_t named = name_compiled(step, blob, offset, place);
    if (named != 0)
        *frame = named;
    return leave_blob(step, blob, offset, place != NULL);
}

/*
 * An interpreted frame's monitors lie below its fixed part, whose last word says how far: by an
 * address, or from Java 22 on in words from the frame pointer. A free one has no object.
 */
static bool holds_monitor(const struct step *step, uint64_t fixed_end)
{
    const uint64_t word = word_at(step, fixed_end);
    const uint64_t top = (int64_t)word < 0 ? step->fp + 8 * word : word;
    if (fixed_end - top > MAX_MONITORS * MONITOR_SIZE)
        return false;
    for (uint64_t monitor = top; monitor + MONITOR_SIZE <= fixed_end; monitor += MONITOR_SIZE)
        if (word_at(step, monitor + 8) != 0)
            return true;
    return false;
}

/* 0 if the frame holds no method, or one that is in doubt. */
static uint64_t name_interpreted(const struct step *step, bool has_registers, bool *is_frame)
{
    const bool is_arm64 = step->machine->has_link_register;
    const struct java_method *method = java_method_at(
        &step->frames->methods, step->vm, word_at(step, step->fp - METHOD), step->vm->now);
    if (!method)
        return 0;
    const uint64_t saved_at = step->fp - (is_arm64 ? BYTECODE_ARM64 : BYTECODE_X86);
    const uint64_t saved = word_at(step, saved_at);
    const uint64_t current =
        step->state->registers[is_arm64 ? BYTECODE_REGISTER_ARM64 : BYTECODE_REGISTER_X86];
    uint64_t bytecode = saved - method->bytecodes;
    if (bytecode >= method->bytecode_size && method->bytecode_size > 0)
        return 0;
    *is_frame = true;
    if (has_registers && current - method->bytecodes < method->bytecode_size)
        bytecode = current - method->bytecodes;
    if (!java_method_is_sure(method, step->vm, step->time)) {
        step->vm->lacks_names = true;
        return 0;
    }
    const bool is_locked = holds_monitor(step, saved_at - 8);
    const uint32_t place = (uint32_t)bytecode << 1 | is_locked;
    const uint64_t known = recall(step, method->address, place);
    if (known != 0)
        return known;
    struct runtime_call call = java_method_call(method, step->vm, (uint32_t)bytecode);
    call.holds_monitor = is_locked;
    return remember(step, method->address, place, runtime_frame(step->vm->process, &call, 1));
}

/*
 * While the interpreter enters or leaves a method, the frame pointer is still, or already, that of
 * an older frame. The sample then counts for that frame, unless compiled ones lie in between.
 */
static enum unwind_outcome step_in_interpreter(const struct step *step, uint64_t *frame)
{
    const bool is_leaf = !step->state->is_return;
    const uint64_t fixed_size = step->machine->has_link_register ? BYTECODE_ARM64 : BYTECODE_X86;
    struct caller caller = caller_by_record(step, step->fp);
    /* Only a compiled caller needs its very stack pointer. On arm64 another's may lie below. */
    const uint64_t return_address = caller.pc & step->machine->address_mask;
    if (!is_in_interpreter(step->vm, return_address) &&
        return_address != step->vm->call_stub_return)
        caller.sp = word_at(step, step->fp - SENDER_SP);
    const uint64_t stub = is_leaf ? runtime_stub_frame(step->vm->process, "Interpreter") : 0;
    if (stub != 0)
        *frame = stub;
    if (step->fp < step->sp || step->fp % 8 != 0)
        return !frame_knows(step->state, step->machine->sp) && step->frames->keeps_frame_pointers
                   ? UNWIND_BY_RECORD
                   : UNWIND_STUCK;
    if (is_leaf && step->fp - step->sp < fixed_size)
        return return_to(step, caller);
    const bool is_calling = word_at(step, step->fp - LAST_SP) != 0;
    if (caller.pc == 0)
        return step->frames->keeps_frame_pointers ? UNWIND_BY_RECORD : UNWIND_STUCK;
    /* It also calls the JVM between two frames, when an exception leaves one. */
    const bool is_innermost = is_leaf || step->state->pc != step->frames->last_caller;
    if (is_innermost && is_calling && has_compiled_frames(step, step->fp - fixed_size))
        return UNWIND_STUCK;
    if (caller.sp <= step->fp || (is_leaf && examine(step, caller.pc) == RETURN_NONE))
        return UNWIND_STUCK;
    bool is_frame = false;
    const uint64_t named = name_interpreted(step, is_leaf, &is_frame);
    if (named != 0)
        *frame = named;
    return is_frame || !is_leaf || (step->vm->is_unreadable && !is_calling)
               ? return_to(step, caller)
               : UNWIND_STUCK;
}

enum unwind_outcome hotspot_step(struct hotspot_frames *frames, uint64_t time,
                                 struct frame_state *state, uint64_t *frame)
{
    struct hotspot_vm *vm = &frames->vm;
    if (!hotspot_has_code_at(vm, state->pc))
        return UNWIND_NOT_MINE;
    if (state->pc == vm->call_stub_return && state->is_return) {
        *frame = UNWIND_HIDDEN;
        return UNWIND_BY_RECORD;
    }
    const struct machine *machine = runtime_machine(vm->process);
    const struct step step = {frames,
                              vm,
                              machine,
                              state,
                              time,
                              state->registers[machine->sp],
                              frame_knows(state, machine->fp) ? state->registers[machine->fp] : 0};
    return is_in_interpreter(vm, state->pc) ? step_in_interpreter(&step, frame)
                                            : step_in_blob(&step, frame);
}

void hotspot_forget_frames(struct hotspot_frames *frames)
{
    map_free(&frames->named_by_place);
    ARRAY_FREE(&frames->named);
    free(TAKE_POINTER(frames->returns));
    hotspot_forget_pages(&frames->vm);
}
