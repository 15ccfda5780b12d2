/*
 * Finds the rule for a place in one ELF file: in its .eh_frame or .debug_frame, which elfutils
 * reads, in Go's table, or else in the instructions. Places are offsets in the file. Files belong
 * to anyone, so the daemon calls this only in its sandbox.
 */
#pragma once

#include "lib/base/cleanup.h"
#include "lib/elf/elf_file.h"
#include "lib/unwind/frame.h"
#include "lib/unwind/rule.h"

struct call_frames;

/*
 * The files must outlive it, and `debug` may be NULL. NULL without memory, or if the file is not
 * for that machine.
 */
struct call_frames *call_frames_new(const struct machine *machine, const struct elf_file *file,
                                    const struct elf_file *debug);
void call_frames_free(struct call_frames *frames);
DEFINE_CLEANUP(struct call_frames *, call_frames_free)

/* `is_return` says that the place is a return address, and not where a thread was stopped. */
struct rule call_frames_rule(struct call_frames *frames, uint64_t offset, bool is_return);
/* For a RULE_EXPRESSION: turns the frame into its caller's. False if that cannot be done. */
bool call_frames_evaluate(struct call_frames *frames, uint64_t offset, struct frame_state *state);

/* What the instruction before a supposed return address calls. */
enum callee {
    CALLEE_NONE, /* it is no call */
    CALLEE_UNKNOWN,
    CALLEE_DESCRIBED,   /* a function that a table describes */
    CALLEE_WITH_RECORD, /* likewise, and it sets up a frame pointer */
};

/* For the last two, it gives the function's offset. */
enum callee call_frames_callee(struct call_frames *frames, uint64_t offset, uint64_t *callee);
/* The start of the Go function in which the closure that holds the offset was written. */
bool call_frames_closure_parent(const struct call_frames *frames, uint64_t offset,
                                uint64_t *parent);
