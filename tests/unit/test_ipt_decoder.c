#include "client/calls/ipt_decoder.h"
#include "tests/unit/unit.h"

#define UNIT_SUITE "ipt_decoder"

struct seen {
    unsigned instructions;
    const char *gap;
};

/* nop; nop; jmp to the first, at any multiple of four. */
static size_t read_loop(__attribute__((unused)) void *context, uint64_t address, uint8_t *code,
                        size_t size)
{
    static const uint8_t loop[] = {0x90, 0x90, 0xeb, 0xfc};
    for (size_t i = 0; i < size; i++)
        code[i] = loop[(address + i) % sizeof loop];
    return size;
}

static void count(void *context, __attribute__((unused)) const struct instruction *instruction)
{
    ((struct seen *)context)->instructions++;
}

static void keep_gap(void *context, const char *cause, __attribute__((unused)) uint64_t address)
{
    ((struct seen *)context)->gap = cause;
}

UNIT_TEST(code_that_loops_without_a_packet_is_a_gap)
{
    /* PSB, MODE.Exec, FUP 0x40, PSBEND, and two branches that this code never comes to. */
    static const uint8_t trace[] = {2,    0x82, 2,    0x82, 2,    0x82, 2,    0x82, 2,
                                    0x82, 2,    0x82, 2,    0x82, 2,    0x82, 0x99, 1,
                                    0x3d, 0x40, 0,    2,    0x23, 6,    6};
    struct seen seen = {0};
    const struct ipt_sink sink = {&seen, read_loop, count, keep_gap};
    struct ipt_decoder *decoder =
        ipt_decoder_new((struct bytes){trace, sizeof trace}, &(struct stream){0}, &sink);
    for (uint64_t ticks; ipt_decoder_peek(decoder, &ticks);)
        ipt_decoder_run_burst(decoder);
    ck_assert_str_eq(seen.gap, GAP_TRACE_UNDECODABLE);
    ck_assert(seen.instructions >= 3 && seen.instructions < 12);
    ipt_decoder_free(decoder);
}
