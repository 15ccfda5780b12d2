/* One file as a program's tables and code, with stacks that are made of places in it. */
#include <linux/perf_event.h>
#include <sys/mman.h>

#include "lib/base/clock.h"
#include "lib/base/io.h"
#include "lib/unwind/unwinder.h"

enum {
    WALKS = 32,
    WORDS = 96,
    CHAIN_DEPTH = 8,
    STACK = 0x100000,
    GENERATED = 0x200000,
};

static uint64_t inputs_seen;

static uint64_t key_of_input(void *frames, uint32_t file)
{
    (void)frames;
    return inputs_seen + file;
}

static struct call_frames *open_input(void *frames, uint32_t file)
{
    (void)file;
    return frames;
}

/* A place in the file, on the stack, or in generated code. */
static uint64_t next_word(uint64_t *state, size_t size)
{
    *state = *state * UINT64_C(6364136223846793005) + 1;
    const uint64_t number = *state >> 34, kind = *state >> 31 & 7;
    return kind == 0 ? GENERATED + 1 : kind < 3 ? STACK + number % WORDS * 8 : number % size;
}

static void require_bounds(void *context, struct unwound unwound)
{
    (void)context;
    if (unwound.stack.depth > UNWIND_MAX_FRAMES || unwound.end > WORDS * 8)
        abort();
}

static void walk_stacks(struct unwinder *unwinder, const struct machine *machine,
                        struct call_frames *frames, struct bytes input)
{
    const struct unwind_mapping mappings[] = {{0, STACK, 0, TIME_NEVER, 0},
                                              {GENERATED, 64, 0, TIME_NEVER, UNWIND_NO_FILE}};
    uint64_t words[MACHINE_MAX_REGISTERS + CHAIN_DEPTH + WORDS];
    const struct unwind_source source = {{(const uint8_t *)words, sizeof words},
                                         mappings,
                                         key_of_input,
                                         open_input,
                                         .context = frames};
    const struct stack_dump dump = {.abi = PERF_SAMPLE_REGS_ABI_64,
                                    .register_count = machine->register_count,
                                    .chain_depth = CHAIN_DEPTH,
                                    .stack_size = WORDS * 8,
                                    .current_mappings = COUNT_OF(mappings)};
    uint64_t state = load_integer(input.data + input.size - 8, 8, false);
    for (int i = 0; i < WALKS; i++) {
        for (size_t word = 0; word < COUNT_OF(words); word++)
            words[word] = next_word(&state, input.size);
        words[machine->in_sample[machine->sp]] = STACK;
        unwinder_walk_all(unwinder, &source, &dump, 1, require_bounds, NULL);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const machines[] = {"x86_64", "aarch64"};
    static struct unwinder *unwinders[COUNT_OF(machines)];
    CLEANUP(close_descriptor) int descriptor = memfd_create("input", MFD_CLOEXEC);
    struct elf_file *file;
    if (io_write_all(descriptor, data, size) < 0)
        abort();
    if (elf_file_open(descriptor, &file, NULL) < 0)
        return 0;
    inputs_seen++;
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        const struct machine *machine = machine_named(machines[i]);
        if (!unwinders[i])
            unwinders[i] = unwinder_new(machine);
        struct call_frames *frames = call_frames_new(machine, file, NULL);
        if (frames)
            walk_stacks(unwinders[i], machine, frames, (struct bytes){data, size});
        call_frames_free(frames);
    }
    elf_file_free(file);
    return 0;
}
