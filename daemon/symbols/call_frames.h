/* A file's call frame information, read by elfutils, and the step from a frame to its caller's. */
#pragma once

#include "lib/base/cleanup.h"
#include "lib/elf/elf_file.h"

/* By DWARF's numbers for this machine. */
#if defined(__aarch64__)
#define REGISTER_COUNT 32
#define REGISTER_FP 29
#define REGISTER_RETURN 30
#define REGISTER_SP 31
#define REGISTERS_SAVED 0xfff80000U /* by a callee: x19 to x30, and sp */
#else
#define REGISTER_COUNT 17
#define REGISTER_FP 6
#define REGISTER_SP 7
#define REGISTER_RETURN 16
#define REGISTERS_SAVED 0x1f0c8U /* rbx, rbp, rsp, r12 to r15, and the return address */
#endif

struct frame_state {
    uint64_t registers[REGISTER_COUNT];
    uint64_t pc;
    bool is_interrupted; /* so pc is exact, and no return address */
    uint64_t stack_address;
    struct bytes stack;
};

/* False if those eight bytes are not in the dump. */
bool frame_state_read(const struct frame_state *state, uint64_t address, uint64_t *value);

enum step_result {
    STEP_DONE,
    STEP_OUTERMOST,
    STEP_NO_RULE, /* the file says nothing of this place */
    STEP_FAILED,
};

struct call_frames;

/* The files must outlive it, and `debug` may be NULL. NULL without memory. */
struct call_frames *call_frames_new(const struct elf_file *file, const struct elf_file *debug);
void call_frames_free(struct call_frames *frames);
DEFINE_CLEANUP(struct call_frames *, call_frames_free)

/* Turns the state into the caller's, by the rule for that offset in the file. */
enum step_result call_frames_step(struct call_frames *frames, uint64_t offset,
                                  struct frame_state *state);
