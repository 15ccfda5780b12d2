/*
 * A runtime is an interpreter or a JIT, whose functions no file names. Each is one module, which
 * fills a `struct runtime` and has a row in runtimes.c. It runs in the sandbox, as stacks are
 * unwound, and has two ways to put its functions among the native ones:
 *
 *     step    leaves a frame of generated code, which the unwinder cannot, and names it
 *     weave   rewrites the finished stack, from what a BPF program took at the sample
 *
 * All that a module is given comes from a process that may be hostile.
 */
#pragma once

#include "lib/unwind/unwinder.h"

#define RUNTIME_MAX_TEXT 1024      /* a longer name or path is cut */
#define RUNTIME_MAX_REMARK 200     /* likewise */
#define RUNTIME_MAX_READ (1 << 20) /* bytes of a piece */

/* A process that has mapped a runtime's file. It lasts from `open` to `close`. */
struct runtime_process;

/* A sample's native stack. */
struct runtime_sample {
    const struct stack_dump *dump;
    struct stack_copy copy; /* with the bytes that were `taken` */
    struct unwound native;
};

struct runtime {
    const char *name; /* as frames show it */
    /* By the path alone, since the daemon asks this too. `open` has the last word. */
    bool (*is_its_file)(const char *path);
    bool reads_memory; /* otherwise the daemon refuses it runtime_read */

    /*
     * Called when a process with such a file is first sampled. The file lasts only for the call,
     * and its addresses plus `bias` are the process's. False leaves the process its native frames.
     */
    bool (*open)(struct runtime_process *process, const struct elf_file *file, uint64_t bias,
                 void **state);

    /* Each of the rest may be NULL. */
    void (*close)(void *state);
    void (*free_shared)(void *shared); /* once no process is open */
    /* Before the first of the process's samples in a job. */
    void (*begin_job)(void *state);
    unwind_step *step;
    /*
     * Fills `frames`, leaf first, with at most UNWIND_MAX_FRAMES native addresses and results of
     * runtime_frame. Returns how many, or 0 to keep the native stack.
     */
    uint32_t (*weave)(void *state, const struct runtime_sample *sample, uint64_t *frames,
                      bool *is_whole);
    /*
     * After the last. False if what it had remembered proves stale: the job is then done again. If
     * that next attempt is the last, it will stand, so it must rely on nothing that is unconfirmed.
     */
    bool (*confirm_job)(void *state, bool is_next_last);
};

/* Texts are "" where they are not known, and the line is 0. */
struct runtime_call {
    const char *function;
    const char *file;
    uint32_t line;
    bool holds_monitor; /* it has taken one, or is taking it */
};

/*
 * What stands in a stack for a function, the last of `calls`, and for those that were inlined in
 * it, innermost first. It is valid until the job ends. 0 without memory, or past a job's limit.
 */
uint64_t runtime_frame(struct runtime_process *process, const struct runtime_call *calls,
                       size_t count);
/* The same for generated code that is no function of the language. Readers give it no runtime. */
uint64_t runtime_stub_frame(struct runtime_process *process, const char *name);

/* Stores one sentence on why the process lacks its functions, which reports and the log show. */
void runtime_remark(struct runtime_process *process, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Where a module keeps what all its processes share. It is NULL at first. */
void **runtime_shared(const struct runtime_process *process);

const struct machine *runtime_machine(const struct runtime_process *process);

struct runtime_piece {
    uint64_t address;
    uint32_t size;
    uint8_t failure; /* 0; ESRCH once the process has gone; or another errno */
    void *data;
};

/*
 * Reads the process's memory as it is now, which is some time after the sample. The daemon does the
 * reading, so a call costs far more than a piece does. Read only the description of code.
 */
void runtime_read_pieces(struct runtime_process *process, struct runtime_piece *pieces,
                         size_t count);

static inline bool runtime_read(struct runtime_process *process, uint64_t address, void *data,
                                uint32_t size)
{
    struct runtime_piece piece = {address, size, 0, data};
    runtime_read_pieces(process, &piece, 1);
    return piece.failure == 0;
}

/* Asks for the next samples to come sooner, since what they need may not last. */
void runtime_hurry(struct runtime_process *process);
