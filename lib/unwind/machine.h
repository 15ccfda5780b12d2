/*
 * The two machines whose stacks can be unwound. Which one is a value and not a property of the
 * build, since a perf.data may come from another. Registers have DWARF's numbers.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MACHINE_MAX_REGISTERS 33
#define MACHINE_MAX_PRESERVED 10

struct machine {
    uint16_t elf_machine;
    bool has_link_register; /* a call leaves the return address in `ra`, not on the stack */
    uint8_t fp;
    uint8_t sp;
    uint8_t ra;
    uint8_t pc;
    uint8_t register_count;
    uint8_t preserved_count;
    uint8_t preserved[MACHINE_MAX_PRESERVED]; /* what else a callee must give back */
    uint64_t address_mask;                    /* the other bits of a return address may sign it */

    /* What a sample holds: bits of the kernel's asm/perf_regs.h, and each register's place. */
    uint64_t sample_mask;
    uint8_t in_sample[MACHINE_MAX_REGISTERS];

    /* Where a signal's frame has each register, in words above the trampoline's sp. */
    uint8_t in_signal_frame[MACHINE_MAX_REGISTERS];
};

/* By the name that uname gives. NULL if it has no unwinder. */
const struct machine *machine_named(const char *name);
/* The one that this was built for, or NULL. */
const struct machine *machine_native(void);
