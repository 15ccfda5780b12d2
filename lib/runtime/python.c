#include "lib/runtime/python.h"

#include <errno.h>

#include "lib/base/clock.h"
#include "lib/runtime/python_build.h"
#include "lib/runtime/python_weave.h"

#define CALLER_BITS 8
/* A process is found within milliseconds, so for longer than this something else is in the way. */
#define MISSING_FOR SECOND
#define MISSING_SAMPLES 20

/* One for all processes, since workers share their code and the walker sends it once for all. */
struct shared {
    struct python_lines *lines;
    struct python_frame_maker maker;
    struct python_stack stack;
    uint64_t callers[1 << CALLER_BITS]; /* hashes of the places that call an evaluator */
    bool is_evaluator[UNWIND_MAX_FRAMES];
};

struct python {
    struct runtime_process *process;
    struct shared *shared;
    uint64_t evaluator;
    uint64_t evaluator_size;
    bool has_had_frames;
    uint32_t missing; /* samples in the evaluator that came without frames */
    uint64_t missing_since;
};

static void free_shared(void *state)
{
    struct shared *shared = state;
    if (shared)
        python_lines_free(shared->lines);
    free(shared);
}

static struct shared *get_shared(struct runtime_process *process)
{
    void **place = runtime_shared(process);
    if (!*place) {
        struct shared *shared = calloc(1, sizeof *shared);
        if (shared && (shared->lines = python_lines_new()))
            *place = shared;
        else
            free_shared(shared);
    }
    return *place;
}

static bool open_python(struct runtime_process *process, const struct elf_file *file, uint64_t bias,
                        void **state)
{
    struct python_build build;
    struct error error;
    uint64_t evaluator;
    const int result = python_build_read(file, &build, &error);
    if (result == -ENOTSUP)
        runtime_remark(
            process,
            "%s has native frames only; functions are named in ordinary builds of 3.9 to 3.14",
            error.message);
    struct shared *shared = result == 0 ? get_shared(process) : NULL;
    struct python *python = shared && elf_file_address(file, build.evaluator_offset, &evaluator)
                                ? malloc(sizeof *python)
                                : NULL;
    if (!python)
        return false;
    *python =
        (struct python){process, shared, evaluator + bias, .evaluator_size = build.evaluator_size};
    *state = python;
    return true;
}

/*
 * Returns how many there are. A compiler moves a function's rare paths far away, where no symbol of
 * a stripped file tells whose they are. But their caller does, once it has been seen to call the
 * evaluator.
 */
static uint32_t mark_evaluators(const struct python *python, struct stack native)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < native.depth; i++) {
        bool is_one = native.frames[i] - (i > 0) - python->evaluator < python->evaluator_size;
        if (i + 1 < native.depth) {
            const uint64_t hash =
                (native.frames[i + 1] ^ python->evaluator << 17) * UINT64_C(0x9e3779b97f4a7c15);
            uint64_t *known = &python->shared->callers[hash >> (64 - CALLER_BITS)];
            if (is_one)
                *known = hash;
            is_one = *known == hash;
        }
        python->shared->is_evaluator[i] = is_one;
        count += is_one;
    }
    return count;
}

static uint64_t make_frame(void *context, const struct runtime_call *call)
{
    return runtime_frame(context, call, 1);
}

static void begin_job(void *state)
{
    const struct python *python = state;
    python->shared->maker.round++;
}

static void note_missing(struct python *python, const struct runtime_sample *sample)
{
    if (python->has_had_frames || mark_evaluators(python, sample->native.stack) == 0)
        return;
    if (python->missing++ == 0)
        python->missing_since = sample->dump->time;
    if (python->missing >= MISSING_SAMPLES &&
        sample->dump->time > python->missing_since + MISSING_FOR)
        runtime_remark(python->process,
                       "Python has native frames only; its functions need cpu-clock, task-clock or "
                       "waits, the right to load BPF programs, and Linux 6.1.36, 6.3.10 or later");
}

static uint32_t weave(void *state, const struct runtime_sample *sample, uint64_t *frames,
                      bool *is_whole)
{
    struct python *python = state;
    struct python_stack *stack = &python->shared->stack;
    const struct unwound *native = &sample->native;
    if (sample->copy.taken.size == 0) {
        note_missing(python, sample);
        return 0;
    }
    if (!python->has_had_frames)
        runtime_remark(python->process, "%s", "");
    python->has_had_frames = true;
    struct python_frame_maker *maker = &python->shared->maker;
    maker->make = make_frame;
    maker->context = python->process;
    python_stack_parse(sample->copy.taken, python->shared->lines, maker, stack);
    if (stack->depth == 0 || native->stack.depth == 0 || stack->sp != native->stack_pointers[0] ||
        stack->evaluator != python->evaluator)
        return 0;

    mark_evaluators(python, native->stack);
    return python_weave(stack, native, python->shared->is_evaluator, frames, is_whole);
}

const struct runtime python_runtime = {
    .name = "python",
    .is_its_file = python_build_may_be_at,
    .open = open_python,
    .close = free,
    .free_shared = free_shared,
    .begin_job = begin_job,
    .weave = weave,
};
