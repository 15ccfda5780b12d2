#include "lib/runtime/hotspot_inlining.h"

#include "lib/base/bisect.h"
#include "lib/unwind/instruction.h"

enum {
    MAX_BEFORE_CALL = 24, /* instructions */
    MAX_LOOPS_SEARCHED = 64,
    MAX_POLL_FROM_END = 96, /* bytes between a loop's poll and its first or last instruction */
    MAX_POLL_PAST_END = 32,
};

/* A poll reads a page that the JVM protects when it wants the thread to stop. */
static bool is_poll(const struct machine *machine, struct bytes code, uint32_t offset)
{
    struct cursor in = cursor_over(code.data, code.size);
    cursor_take(&in, offset);
    if (machine->has_link_register)
        return (cursor_u32(&in) & 0xfffffc1f) == 0xb940001f; /* ldr wzr, [xN] */
    const uint8_t first = cursor_u8(&in), opcode = first == 0x41 ? cursor_u8(&in) : first;
    return opcode == 0x85 && (cursor_u8(&in) & ~0x47) == 0; /* test eax, [rN] */
}

static uint32_t scope_at(const struct code_blob *blob, uint32_t offset)
{
    const struct described_place *place = code_blob_place_at(blob, offset);
    return place ? place->scope : 0;
}

/* A check, such as of an index, branches straight to a call that is described as the check is. */
static uint32_t scope_of_check(const struct machine *machine, const struct code_blob *blob,
                               uint64_t target)
{
    for (int i = 0; i < MAX_BEFORE_CALL; i++) {
        const struct instruction next = instruction_at(machine, blob->bytes, target);
        target += next.size;
        if (next.flow != FLOW_NEXT)
            return instruction_is_call(&next) ? scope_at(blob, (uint32_t)target) : 0;
    }
    return 0;
}

/* Finds the loops that have polls, as it is shown the instructions in order. */
struct loop_finder {
    struct code_outline *outline;
    ARRAY(struct described_place) polls; /* those whose loops have not ended */
    struct code_loop bare;               /* the last branch, if it ended a loop with no poll */
};

/* A counted loop has its poll after its end, passed once in a thousand turns or just once. */
static bool see_poll(struct loop_finder *finder, struct described_place poll)
{
    struct code_loop loop = finder->bare;
    loop.scope = poll.scope;
    finder->bare.until = 0;
    if (loop.until != 0 && poll.offset - loop.until <= MAX_POLL_PAST_END &&
        !ARRAY_PUSH(&finder->outline->loops, loop))
        return false;
    return ARRAY_PUSH(&finder->polls, poll);
}

/* A poll in the middle of a loop is left over from an inner one, which may be another method's. */
static bool see_branch(struct loop_finder *finder, uint32_t at, uint64_t target)
{
    finder->bare = (struct code_loop){(uint32_t)target, target <= at ? at : 0, 0};
    uint32_t scope = 0;
    while (finder->polls.count > 0 &&
           target <= finder->polls.items[finder->polls.count - 1].offset) {
        const struct described_place poll = finder->polls.items[--finder->polls.count];
        finder->bare.until = 0;
        if (scope == 0 && MIN(at - poll.offset, poll.offset - target) <= MAX_POLL_FROM_END)
            scope = poll.scope;
    }
    return scope == 0 ||
           ARRAY_PUSH(&finder->outline->loops, (struct code_loop){(uint32_t)target, at, scope});
}

static bool outline_code(const struct machine *machine, struct code_blob *blob)
{
    struct code_outline *outline = &blob->outline;
    struct loop_finder finder = {.outline = outline};
    size_t stops = 0; /* the places that are always described: calls and polls */
    bool fits = true;
    struct instruction next;
    for (uint32_t at = blob->code; at < blob->stubs && fits; at += next.size) {
        if ((next = instruction_at(machine, blob->bytes, at)).size == 0)
            break;
        uint32_t scope = 0;
        if (instruction_is_call(&next))
            scope = scope_at(blob, at + next.size);
        else if (next.flow == FLOW_BRANCH || next.flow == FLOW_JUMP)
            fits = see_branch(&finder, at, next.target);
        else if (is_poll(machine, blob->bytes, at) && (scope = scope_at(blob, at)) != 0)
            fits = see_poll(&finder, (struct described_place){at, scope});
        stops += scope != 0;
        if (next.flow == FLOW_BRANCH && next.target > at)
            scope = scope_of_check(machine, blob, next.target);
        const bool leaves =
            next.flow != FLOW_NEXT && next.flow != FLOW_BRANCH && !instruction_is_call(&next);
        if (scope != 0 || leaves)
            fits &= ARRAY_PUSH(&outline->landmarks, (struct described_place){at, scope});
    }
    ARRAY_FREE(&finder.polls);
    outline->describes_all = 4 * stops < 3 * blob->places.count;
    return fits;
}

/* How many methods, from the outermost, are the same calls in both. */
static size_t count_shared(const struct inlined_calls *left, const struct inlined_calls *right)
{
    size_t shared = 0;
    while (shared < MIN(left->count, right->count)) {
        const struct inlined_call *one = &left->items[left->count - 1 - shared];
        const struct inlined_call *other = &right->items[right->count - 1 - shared];
        if (one->method != other->method)
            break;
        shared++;
        if (one->bytecode != other->bytecode)
            break;
    }
    return shared;
}

static bool may_be_in(const struct inlined_calls *inner, const struct inlined_calls *outer)
{
    return inner->count == 0 || count_shared(inner, outer) == outer->count;
}

static const struct code_loop *innermost_loop(const struct code_outline *outline, uint32_t offset)
{
    const struct code_loop *loops = outline->loops.items;
    const size_t first = BISECT(i, outline->loops.count, loops[i].until < offset);
    for (size_t i = first; i < MIN(outline->loops.count, first + MAX_LOOPS_SEARCHED); i++)
        if (loops[i].from <= offset)
            return &loops[i];
    return NULL;
}

static void find_by_landmarks(const struct code_blob *blob, const struct hotspot_vm *vm,
                              uint32_t offset, struct inlined_calls *calls)
{
    const struct code_outline *outline = &blob->outline;
    const struct described_place none = {0}, *landmarks = outline->landmarks.items;
    const size_t rank = BISECT(i, outline->landmarks.count, landmarks[i].offset < offset);
    const struct described_place before = rank > 0 ? landmarks[rank - 1] : none;
    const struct described_place after = rank < outline->landmarks.count ? landmarks[rank] : none;
    struct inlined_calls earlier, looping;
    code_blob_calls(blob, vm, before.scope, &earlier);
    code_blob_calls(blob, vm, after.scope, calls);
    const size_t shared = MAX(count_shared(&earlier, calls), MIN(calls->count, 1U));

    /* Code that lies between the ends of a loop may still be no part of it. */
    const struct code_loop *loop = innermost_loop(outline, offset);
    code_blob_calls(blob, vm, loop ? loop->scope : 0, &looping);
    if (loop && looping.count > shared &&
        (before.offset < loop->from || may_be_in(&earlier, &looping)) &&
        (after.offset > loop->until || may_be_in(calls, &looping))) {
        code_blob_calls(blob, vm, loop->scope, calls);
        return;
    }
    memmove(calls->items, calls->items + calls->count - shared, shared * sizeof *calls->items);
    calls->count = shared;
}

void inlining_at(struct code_blobs *blobs, struct code_blob *blob, const struct hotspot_vm *vm,
                 uint32_t offset, struct inlined_calls *calls)
{
    struct code_outline *outline = &blob->outline;
    if (!outline->is_made) {
        outline->is_made = true;
        if (!outline_code(runtime_machine(vm->process), blob))
            outline->landmarks.count = outline->loops.count = outline->describes_all = 0;
        const size_t weight =
            (size_t)(ARRAY_WEIGHT(&outline->landmarks) + ARRAY_WEIGHT(&outline->loops));
        blob->weight += weight;
        blobs->weight += weight;
    }
    /* Where all is described, a place stands for the instructions that lead up to it. */
    const size_t next = code_blob_rank(blob, offset + 1);
    if (outline->describes_all && next < blob->places.count)
        code_blob_calls(blob, vm, blob->places.items[next].scope, calls);
    else
        find_by_landmarks(blob, vm, offset, calls);
}
