/* One input as an interpreter's file, and as the walker's record of a thread's frames. */
#include <sys/mman.h>

#include "lib/base/io.h"
#include "lib/runtime/python_build.h"
#include "lib/runtime/python_weave.h"

enum {
    NATIVE_DEPTH = 32,
    FRAME_SIZE = 0x200,
};

static uint64_t make_frame(void *context, const struct runtime_call *call)
{
    (void)context;
    return strlen(call->function) + strlen(call->file) + call->line;
}

static void read_as_file(const uint8_t *data, size_t size)
{
    CLEANUP(close_descriptor) int descriptor = memfd_create("input", MFD_CLOEXEC);
    CLEANUP(elf_file_free_pointer) struct elf_file *file = NULL;
    struct python_build build;
    if (io_write_all(descriptor, data, size) < 0)
        abort();
    if (elf_file_open(descriptor, &file, NULL) == 0)
        python_build_read(file, &build, NULL);
}

/* The bits of `shape` say which native frames are the evaluator's, and where the copy ends. */
static void weave(const struct python_stack *stack, uint64_t shape)
{
    uint64_t addresses[NATIVE_DEPTH], pointers[NATIVE_DEPTH], frames[UNWIND_MAX_FRAMES];
    bool is_evaluator[NATIVE_DEPTH], is_whole;
    for (unsigned i = 0; i < NATIVE_DEPTH; i++) {
        addresses[i] = i + 1;
        pointers[i] = i <= (shape >> 32 & 63) ? stack->sp + (uint64_t)i * FRAME_SIZE : 0;
        is_evaluator[i] = shape >> i & 1;
    }
    const struct unwound native = {
        {addresses, NATIVE_DEPTH}, .is_whole = shape >> 40 & 1, .stack_pointers = pointers};
    if (python_weave(stack, &native, is_evaluator, frames, &is_whole) > NATIVE_DEPTH + stack->depth)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct python_lines *lines;
    static struct python_frame_maker maker = {.make = make_frame};
    static struct python_stack stack;
    if (size >= SELFMAG && memcmp(data, ELFMAG, SELFMAG) == 0) {
        read_as_file(data, size);
        return 0;
    }
    if (!lines && !(lines = python_lines_new()))
        abort();
    python_stack_parse((struct bytes){data, size}, lines, &maker, &stack);
    weave(&stack, stack.evaluator);
    return 0;
}
