/*
 * Walks a copy of a stack from frame to frame. Each address's rule is worked out once, and kept in
 * a cache of fixed size that all processes share. Where the copy ends, or the stack changes, the
 * walk goes on along the kernel's chain of frame pointers, for as long as each function is known to
 * keep one. It stops rather than name a caller that may be wrong.
 */
#pragma once

#include "lib/unwind/call_frames.h"
#include "lib/unwind/stack_dumps.h"

#define UNWIND_MAX_FRAMES 1024
#define UNWIND_NO_FILE UINT32_MAX
#define UNWIND_KEY_OF_NO_ELF UINT64_MAX /* such a file holds generated code too */

/* It serves the dumps before `until`, since a dump's time may be early. */
struct unwind_mapping {
    uint64_t start;
    uint64_t size;
    uint64_t offset;
    uint64_t until;
    uint32_t file; /* UNWIND_NO_FILE for generated code */
};

enum unwind_outcome {
    UNWIND_NOT_MINE,  /* it is left as any other generated code is */
    UNWIND_STEPPED,   /* the state is now the caller's */
    UNWIND_BY_RECORD, /* the frame pointer is sure to lead to the caller */
    UNWIND_STUCK,
};

/* For a frame to be left out of the stack. The leaf never is. */
#define UNWIND_HIDDEN 0

/*
 * Leaves a frame of generated code, for one who knows the code. It may put another value in place
 * of the frame's address. Past the end of the copy, the state knows no register.
 */
typedef enum unwind_outcome unwind_step(void *context, const struct stack_dump *dump,
                                        struct frame_state *state, uint64_t *frame);

/* What dumps refer to. */
struct unwind_source {
    struct bytes pool;
    const struct unwind_mapping *mappings; /* a process's current ones are in order of address */
    /* A number that is the same only for files with the same contents. */
    uint64_t (*key)(void *context, uint32_t file);
    /* Valid until the next call of either; NULL if the file cannot be read. */
    struct call_frames *(*open)(void *context, uint32_t file);
    void *context;
    unwind_step *step; /* or NULL. It is asked about the dumps that have runtimes */
    void *step_context;
};

struct unwinder;

/* NULL without memory. */
struct unwinder *unwinder_new(const struct machine *machine);
void unwinder_free(struct unwinder *unwinder);
DEFINE_CLEANUP(struct unwinder *, unwinder_free)

struct unwound {
    /* Leaf first. Each after the first is looked up one byte earlier, as a return address is. */
    struct stack stack;
    bool is_whole; /* it reaches the thread's first function */
    uint32_t end;  /* for stack_dumps_note_end, or 0 */
    /* For each frame, the stack pointer in that function, or 0 if it is not known. */
    const uint64_t *stack_pointers;
};

/* The addresses last until it returns. */
typedef void unwound_visitor(void *context, struct unwound unwound);

void unwinder_walk_all(struct unwinder *unwinder, const struct unwind_source *source,
                       const struct stack_dump *dumps, size_t count, unwound_visitor *visit,
                       void *context);
