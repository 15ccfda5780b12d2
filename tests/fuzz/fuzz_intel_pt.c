/* The input is read as a ring of context switches, and as a trace that is also its own code. */
#include "client/calls/ipt_decoder.h"
#include "client/calls/spool.h"
#include "daemon/calls/switch_log.h"

struct run {
    struct bytes code;
    struct flow *flow;
    struct flow_thread *thread;
};

static size_t read_code(void *context, uint64_t address, uint8_t *code, size_t size)
{
    const struct run *run = context;
    const size_t offset = address % (2 * run->code.size);
    const size_t copied = offset < run->code.size ? MIN(size, run->code.size - offset) : 0;
    memcpy(code, run->code.data + offset % run->code.size, copied);
    return copied;
}

static void add_instruction(void *context, const struct instruction *instruction)
{
    const struct run *run = context;
    const struct step_time moment = {.time = instruction->ticks, .is_selected = true};
    const char name[] = {(char)('a' + instruction->address % 4), '\0'};
    if (instruction->kind == INSTRUCTION_CALL)
        flow_traced_call(run->flow, run->thread, &moment, name,
                         instruction->address + instruction->size);
    else if (instruction->kind == INSTRUCTION_RETURN)
        flow_traced_return(run->flow, run->thread, &moment, name, instruction->next);
    else if (instruction->kind == INSTRUCTION_JUMP)
        flow_traced_tail_call(run->flow, run->thread, &moment, name);
}

static void add_gap(void *context, const char *cause, uint64_t address)
{
    const struct run *run = context;
    flow_gap(run->flow, run->thread, &(struct step_time){.is_selected = true}, cause, address);
}

static void require_depth(__attribute__((unused)) void *context, const struct step *step)
{
    if (step->depth < 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 8)
        return 0;
    struct switch_log log = {0};
    const struct bytes ring = {data, (size_t)1 << (63 - __builtin_clzll(size))};
    switch_log_read(&log, ring, 0 - (uint64_t)data[size - 1] * 8, data[size - 2]);
    ARRAY_FREE(&log.runs);

    CLEANUP(spool_release) struct spool spool = {0};
    const struct flow_options options = {.consume = spool_add, .context = &spool};
    struct run run = {{data, size}, flow_new(&options), NULL};
    run.thread = flow_thread(run.flow, &(struct thread_identity){.is_traced = true});
    const struct ipt_sink sink = {&run, read_code, add_instruction, add_gap};
    struct ipt_decoder *decoder = ipt_decoder_new(run.code, &(struct stream){0}, &sink);
    uint64_t ticks;
    for (int bursts = 0; bursts < 32 && ipt_decoder_peek(decoder, &ticks); bursts++)
        ipt_decoder_run_burst(decoder);
    ipt_decoder_free(decoder);
    flow_finish(run.flow);
    spool_replay(&spool, require_depth, NULL);
    flow_free(run.flow);
    return 0;
}
