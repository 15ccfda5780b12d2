/* How to get from one place in the code to its caller. It is small, since many are cached. */
#pragma once

#include "lib/unwind/machine.h"

enum rule_kind {
    RULE_UNKNOWN,
    RULE_OFFSETS,       /* the members below say it all */
    RULE_EXPRESSION,    /* only call_frames_evaluate can follow it */
    RULE_FRAME_POINTER, /* none is known, but the code around it keeps frame pointers */
    RULE_SIGNAL,        /* the trampoline to which a signal's handler returns */
    RULE_OUTERMOST,
    /*
     * Go's runtime changes stacks in this function, which began `cfa_offset` bytes earlier, and
     * keeps no frame. With `has_record` its caller's leads back; otherwise the new stack ends here.
     */
    RULE_GO_SWITCH,
};

#define RULE_NOT_SAVED 0
#define RULE_LOST INT16_MAX

/* The CFA is what the stack pointer was in the caller. Registers are saved at offsets from it. */
struct rule {
    uint8_t kind;             /* enum rule_kind */
    uint8_t cfa_register;     /* CFA = this + `cfa_offset` */
    bool has_record : 1;      /* the frame pointer leads to the saved one, and the return address */
    bool loses_sp : 1;        /* the offsets hold, but the CFA is not the caller's stack pointer */
    bool is_inferred : 1;     /* from the instructions, and not from a table */
    bool interrupts : 1;      /* the caller made no call: it was stopped at the return address */
    bool is_frameless_go : 1; /* so the frame pointer is sure to be its caller's */
    int32_t cfa_offset;
    int32_t ra_offset; /* or RULE_NOT_SAVED */
    int32_t fp_offset;
    int16_t preserved_offsets[MACHINE_MAX_PRESERVED]; /* or RULE_LOST */
};

/* That of a function which has pointed the frame pointer at its record. */
static inline struct rule rule_of_record(const struct machine *machine)
{
    struct rule rule = {.kind = RULE_OFFSETS,
                        .cfa_register = machine->fp,
                        .has_record = true,
                        .loses_sp = machine->has_link_register,
                        .cfa_offset = 16,
                        .ra_offset = -8,
                        .fp_offset = -16};
    for (int i = 0; i < MACHINE_MAX_PRESERVED; i++)
        rule.preserved_offsets[i] = RULE_LOST;
    return rule;
}
