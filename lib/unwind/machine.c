#include "lib/unwind/machine.h"

#include <elf.h>
#include <string.h>

#define EIGHT_FROM(n) n, (n) + 1, (n) + 2, (n) + 3, (n) + 4, (n) + 5, (n) + 6, (n) + 7
#define ALL_FROM(n)                                                                                \
    EIGHT_FROM(n), EIGHT_FROM((n) + 8), EIGHT_FROM((n) + 16), EIGHT_FROM((n) + 24), (n) + 32

/* DWARF's order is ax dx cx bx si di bp sp, r8 to r15, ip. */
static const struct machine x86_64 = {
    .elf_machine = EM_X86_64,
    .fp = 6,
    .sp = 7,
    .ra = 16,
    .pc = 16,
    .register_count = 17,
    .preserved_count = 5,
    .preserved = {3, 12, 13, 14, 15},
    .address_mask = UINT64_MAX,
    .sample_mask = 0xff01ff, /* ax bx cx dx si di bp sp ip, r8 to r15 */
    .in_sample = {0, 3, 2, 1, 4, 5, 6, 7, EIGHT_FROM(9), 8},
    .in_signal_frame = {18, 17, 19, 16, 14, 13, 15, 20, EIGHT_FROM(5), 21},
};

/* Every order is x0 to x30, sp, pc. */
static const struct machine arm64 = {
    .elf_machine = EM_AARCH64,
    .has_link_register = true,
    .fp = 29,
    .sp = 31,
    .ra = 30,
    .pc = 32,
    .register_count = 33,
    .preserved_count = 10,
    .preserved = {EIGHT_FROM(19), 27, 28},
    .address_mask = UINT64_C(0xffffffffffff),
    .sample_mask = UINT64_C(0x1ffffffff),
    .in_sample = {ALL_FROM(0)},
    .in_signal_frame = {ALL_FROM(39)}, /* after siginfo, and ucontext up to fault_address */
};

const struct machine *machine_named(const char *name)
{
    return strcmp(name, "x86_64") == 0 ? &x86_64 : strcmp(name, "aarch64") == 0 ? &arm64 : NULL;
}

const struct machine *machine_native(void)
{
#if defined(__x86_64__)
    return &x86_64;
#elif defined(__aarch64__)
    return &arm64;
#else
    return NULL;
#endif
}
