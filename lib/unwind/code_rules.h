/*
 * Rules for code that no table describes: musl, assembly, PLT stubs and trampolines. The
 * instructions are followed from the place to a return, noting what they take off the stack.
 * Places are offsets in the bytes of a whole file.
 */
#pragma once

#include "lib/base/buffer.h"
#include "lib/unwind/rule.h"

/* `is_return` says that the place is a return address, and not where a thread was stopped. */
struct rule code_rule(const struct machine *machine, struct bytes file, uint64_t offset,
                      bool is_return);

bool code_is_signal_trampoline(const struct machine *machine, struct bytes file, uint64_t offset);
/* Whether the instruction stores x86-64's frame pointer in a frame that has already been made. */
bool code_saves_frame_pointer(const struct machine *machine, struct bytes file, uint64_t offset);
bool code_is_stub(const struct machine *machine, struct bytes file, uint64_t offset);
/* Whether the function that begins here sets up a frame pointer straight away. */
bool code_begins_with_record(const struct machine *machine, struct bytes file, uint64_t offset);
/* Whether the place lies in the few instructions with which a program begins at `entry`. */
bool code_is_entry(const struct machine *machine, struct bytes file, uint64_t entry,
                   uint64_t offset);
