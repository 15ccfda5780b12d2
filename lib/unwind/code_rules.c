#include "lib/unwind/code_rules.h"

#include "lib/base/array.h"
#include "lib/unwind/instruction.h"

enum {
    MAX_INSTRUCTIONS = 1024,
    MAX_PATHS = 32,
    SEEN_SLOTS = 256,
    MAX_FRAME_SIZE = 1 << 24,
    STUB_INSTRUCTIONS = 6,
    PROLOGUE_INSTRUCTIONS = 8,
    ENTRY_INSTRUCTIONS = 24,
    PROLOGUE_SEARCH = 16384,
    STACK_ALIGNMENT = 16,
};

/* An address, as an offset from what a register held at the place where the search began. */
struct address {
    enum {
        FROM_NOTHING,
        FROM_SP,
        FROM_FP
    } origin;
    int64_t offset;
};

/* Where the caller's frame pointer or return address is. */
struct saved {
    struct address loaded; /* from here, or else it is still in its register */
    struct address stored; /* the path itself put it here */
    bool is_overwritten;
};

struct path {
    uint64_t offset;
    struct address sp;
    struct address fp;
    struct address sp_at_call; /* at the first one */
    struct saved saved_fp;
    struct saved saved_ra;
};

struct search {
    const struct machine *machine;
    struct bytes file;
    struct path paths[MAX_PATHS]; /* branches that have not been tried */
    size_t path_count;
    uint64_t seen[SEEN_SLOTS];
};

static bool has_bytes(struct bytes file, uint64_t offset, const char *bytes, size_t size)
{
    return offset <= file.size && size <= file.size - offset &&
           memcmp(file.data + offset, bytes, size) == 0;
}

#define HAS_BYTES(file, offset, literal) has_bytes(file, offset, literal, sizeof(literal) - 1)

static struct address add(struct address address, int64_t distance)
{
    return (struct address){address.origin, address.offset + distance};
}

static void move_register(struct saved *saved, bool is_load, struct address slot)
{
    const bool is_own = saved->stored.origin != FROM_NOTHING &&
                        saved->stored.origin == slot.origin && saved->stored.offset == slot.offset;
    if (is_load && is_own) {
        *saved = (struct saved){.loaded = saved->loaded};
    } else if (is_load) {
        saved->loaded = slot;
        saved->is_overwritten = slot.origin == FROM_NOTHING;
    } else if (saved->stored.origin == FROM_NOTHING && !saved->is_overwritten) {
        saved->stored = slot;
    }
}

static void note_call(struct path *path)
{
    if (path->sp_at_call.origin == FROM_NOTHING)
        path->sp_at_call = path->sp;
    path->saved_ra.is_overwritten = true;
}

static void execute(const struct machine *machine, const struct instruction *instruction,
                    struct path *path)
{
    if (instruction->source == STACK_FROM_FP)
        path->sp = add(path->fp, instruction->source_offset);
    else if (instruction->source == STACK_TO_FP)
        path->fp = add(path->sp, instruction->source_offset);
    else if (instruction->source == STACK_LOST)
        path->sp.origin = FROM_NOTHING;
    for (int i = 0; i < instruction->moved_count; i++) {
        const struct address slot = add(path->sp, instruction->slot + 8 * i);
        if (instruction->moved[i] == machine->fp)
            move_register(&path->saved_fp, instruction->is_load, slot);
        else if (instruction->moved[i] == machine->ra)
            move_register(&path->saved_ra, instruction->is_load, slot);
    }
    path->sp = add(path->sp, instruction->sp_change);
    if (instruction_is_call(instruction))
        note_call(path);
    path->offset += instruction->size;
}

static bool offset_from(struct address cfa, const struct saved *saved, int32_t *offset)
{
    if (saved->loaded.origin == FROM_NOTHING)
        return !saved->is_overwritten;
    *offset = (int32_t)(saved->loaded.offset - cfa.offset);
    return !saved->is_overwritten && saved->loaded.origin == cfa.origin &&
           saved->loaded.offset >= 0 && *offset < 0;
}

/*
 * A path that goes on after a call which never returns runs into the next function. It shows,
 * because the call then seems to be made from a misaligned stack, or to lose the link register.
 */
static bool rule_at_return(const struct machine *machine, struct path *path, struct rule *rule)
{
    struct address cfa = path->sp;
    if (!machine->has_link_register) {
        path->saved_ra = (struct saved){.loaded = cfa};
        cfa = add(cfa, 8);
    }
    if (cfa.origin == FROM_NOTHING || cfa.offset < 0 || cfa.offset > MAX_FRAME_SIZE ||
        (path->sp_at_call.origin == cfa.origin &&
         (cfa.offset - path->sp_at_call.offset) % STACK_ALIGNMENT != 0))
        return false;
    *rule = rule_of_record(machine);
    rule->cfa_register = cfa.origin == FROM_SP ? machine->sp : machine->fp;
    rule->cfa_offset = (int32_t)cfa.offset;
    rule->ra_offset = rule->fp_offset = RULE_NOT_SAVED;
    rule->has_record = rule->loses_sp = false;
    return offset_from(cfa, &path->saved_ra, &rule->ra_offset) &&
           offset_from(cfa, &path->saved_fp, &rule->fp_offset);
}

static bool is_first_visit(struct search *search, uint64_t offset)
{
    uint64_t *slot = &search->seen[offset % SEEN_SLOTS];
    const bool is_first = *slot != offset;
    *slot = offset;
    return is_first;
}

static bool follow_to_return(struct search *search, struct path path, struct rule *rule)
{
    const struct machine *machine = search->machine;
    for (int i = 0; i < MAX_INSTRUCTIONS; i++) {
        const struct instruction next = instruction_at(machine, search->file, path.offset);
        execute(machine, &next, &path);
        /* Whatever follows, the frame pointer was a true one. */
        if (!machine->has_link_register && path.saved_fp.loaded.origin == FROM_FP &&
            path.saved_fp.loaded.offset == 0) {
            *rule = rule_of_record(machine);
            return true;
        }
        const bool leaves = next.flow == FLOW_RETURN || next.flow == FLOW_STUB;
        if (leaves && rule_at_return(machine, &path, rule))
            return true;
        const bool has_new_target = (next.flow == FLOW_BRANCH || next.flow == FLOW_JUMP) &&
                                    is_first_visit(search, next.target);
        if (has_new_target && search->path_count < MAX_PATHS) {
            search->paths[search->path_count] = path;
            search->paths[search->path_count++].offset = next.target;
        }
        if (!leaves && next.flow != FLOW_JUMP && next.flow != FLOW_UNKNOWN)
            continue;
        if (search->path_count == 0)
            break;
        path = search->paths[--search->path_count];
    }
    return false;
}

static bool follows_prologue(const struct machine *machine, struct bytes file, uint64_t offset)
{
    const char *prologue = machine->has_link_register ? "\xfd\x03\x00\x91"  /* mov x29, sp */
                                                      : "\x55\x48\x89\xe5"; /* push, and mov */
    const size_t reach = (size_t)MIN(offset, PROLOGUE_SEARCH);
    return offset <= file.size && memmem(file.data + offset - reach, reach, prologue, 4);
}

/* musl's clone, where it calls the new thread's function. */
static bool returns_to_clone(const struct machine *machine, struct bytes file, uint64_t offset)
{
    return machine->has_link_register
               ? HAS_BYTES(file, offset - 8, "\xe1\x03\xc1\xa8\x20\x00\x3f\xd6")
               : HAS_BYTES(file, offset - 6, "\x31\xed\x5f\x41\xff\xd1");
}

struct rule code_rule(const struct machine *machine, struct bytes file, uint64_t offset,
                      bool is_return)
{
    if (is_return && returns_to_clone(machine, file, offset))
        return (struct rule){.kind = RULE_OUTERMOST};
    struct path path = {.offset = offset, .sp = {FROM_SP, 0}, .fp = {FROM_FP, 0}};
    if (is_return)
        note_call(&path);
    struct search search = {.machine = machine, .file = file};
    struct rule rule;
    if (!follow_to_return(&search, path, &rule))
        return (struct rule){.kind = follows_prologue(machine, file, offset) ? RULE_FRAME_POINTER
                                                                             : RULE_UNKNOWN};
    rule.is_inferred = true;
    rule.has_record |= is_return && rule.fp_offset == rule.ra_offset - 8 &&
                       follows_prologue(machine, file, offset);
    return rule;
}

/* It loads the number of rt_sigreturn and makes the call. A thread may be stopped after either. */
bool code_is_signal_trampoline(const struct machine *machine, struct bytes file, uint64_t offset)
{
    static const char arm64[] = "\x68\x11\x80\xd2\x01\x00\x00\xd4";
    static const char x86[] = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
    if (machine->has_link_register)
        return HAS_BYTES(file, offset, arm64) || HAS_BYTES(file, offset - 4, arm64) ||
               HAS_BYTES(file, offset - 8, arm64);
    return HAS_BYTES(file, offset, x86) || HAS_BYTES(file, offset - 7, x86) ||
           HAS_BYTES(file, offset - 9, x86) ||
           HAS_BYTES(file, offset, "\xb8\x0f\x00\x00\x00\x0f\x05");
}

bool code_saves_frame_pointer(const struct machine *machine, struct bytes file, uint64_t offset)
{
    return !machine->has_link_register && (HAS_BYTES(file, offset, "\x48\x89\x2c\x24") ||
                                           HAS_BYTES(file, offset, "\x48\x89\x6c\x24") ||
                                           HAS_BYTES(file, offset, "\x48\x89\xac\x24"));
}

bool code_is_stub(const struct machine *machine, struct bytes file, uint64_t offset)
{
    for (int i = 0; i < STUB_INSTRUCTIONS; i++) {
        const struct instruction next = instruction_at(machine, file, offset);
        if (next.flow != FLOW_NEXT)
            return next.flow == FLOW_STUB;
        offset += next.size;
    }
    return false;
}

bool code_begins_with_record(const struct machine *machine, struct bytes file, uint64_t offset)
{
    for (int i = 0; i < PROLOGUE_INSTRUCTIONS; i++) {
        const struct instruction next = instruction_at(machine, file, offset);
        if (next.flow != FLOW_NEXT || next.source == STACK_TO_FP)
            return next.source == STACK_TO_FP;
        offset += next.size;
    }
    return false;
}

bool code_is_entry(const struct machine *machine, struct bytes file, uint64_t entry,
                   uint64_t offset)
{
    for (int i = 0; i < ENTRY_INSTRUCTIONS && entry < offset; i++) {
        const struct instruction next = instruction_at(machine, file, entry);
        const bool begins_function = next.moved_count > 0 && !next.is_load;
        if (begins_function || (next.flow != FLOW_NEXT && next.flow != FLOW_CALL))
            return false;
        entry += next.size;
    }
    return entry == offset;
}
