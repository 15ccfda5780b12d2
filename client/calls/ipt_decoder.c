#include "client/calls/ipt_decoder.h"

#include <intel-pt.h>

#define MAX_INSTRUCTIONS_A_PACKET (1U << 16)

struct ipt_decoder {
    struct pt_insn_decoder *library;
    struct ipt_sink sink;
    int status; /* libipt's last: flags, or an error */
    bool has_ended;
    uint64_t skipped;
    uint64_t burst_ticks;
    struct instruction held; /* until it is known where control went; none if its size is 0 */

    uint64_t offset;
    uint32_t instructions_at_offset;
    uint64_t blind_steps; /* instructions since the trace last decided anything */
    uint64_t landmark;    /* the address of one of them */
};

static int read_code(uint8_t *code, size_t size, __attribute__((unused)) const struct pt_asid *asid,
                     uint64_t address, void *context)
{
    const struct ipt_decoder *decoder = context;
    const size_t copied = decoder->sink.read_code(decoder->sink.context, address, code, size);
    return copied ? (int)copied : -pte_nomap;
}

static uint32_t attribute_number(const struct stream *stream, const char *key)
{
    const char *const text = stream_attribute(stream, key);
    return text ? (uint32_t)strtoul(text, NULL, 10) : 0;
}

/* From "GenuineIntel,FAMILY,MODEL,STEPPING". */
static void configure_errata(struct pt_config *config, const char *cpuid)
{
    unsigned long numbers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        cpuid = cpuid ? strchr(cpuid, ',') : NULL;
        if (!cpuid)
            return;
        numbers[i] = strtoul(++cpuid, NULL, 10);
    }
    config->cpu =
        (struct pt_cpu){pcv_intel, (uint16_t)numbers[0], (uint8_t)numbers[1], (uint8_t)numbers[2]};
    pt_cpu_errata(&config->errata, &config->cpu); /* a model that it does not know has none */
}

static uint64_t current_ticks(const struct ipt_decoder *decoder)
{
    uint64_t ticks;
    return pt_insn_time(decoder->library, &ticks, NULL, NULL) < 0 ? 0 : ticks;
}

static void synchronize(struct ipt_decoder *decoder)
{
    for (uint64_t failed_at = UINT64_MAX;;) {
        decoder->status = pt_insn_sync_forward(decoder->library);
        uint64_t offset = failed_at;
        if (decoder->status >= 0)
            break;
        pt_insn_get_offset(decoder->library, &offset);
        if (decoder->status == -pte_eos || offset == failed_at) {
            decoder->has_ended = true;
            return;
        }
        failed_at = offset;
    }
    decoder->burst_ticks = current_ticks(decoder);
    decoder->blind_steps = decoder->instructions_at_offset = 0;
}

struct ipt_decoder *ipt_decoder_new(struct bytes trace, const struct stream *stream,
                                    const struct ipt_sink *sink)
{
    struct pt_config config;
    pt_config_init(&config);
    config.begin = (uint8_t *)trace.data;
    config.end = config.begin + trace.size;
    config.mtc_freq = attribute_number(stream, "trace.mtc-period") & 0xf;
    config.nom_freq = (uint8_t)attribute_number(stream, "trace.nominal-ratio");
    config.cpuid_0x15_ebx = attribute_number(stream, "trace.tsc-ctc-numerator");
    config.cpuid_0x15_eax = attribute_number(stream, "trace.tsc-ctc-denominator");
    configure_errata(&config, stream_attribute(stream, "trace.cpuid"));

    struct ipt_decoder *const decoder = calloc(1, sizeof *decoder);
    if (!decoder || !(decoder->library = pt_insn_alloc_decoder(&config))) {
        free(decoder);
        return NULL;
    }
    decoder->sink = *sink;
    pt_image_set_callback(pt_insn_get_image(decoder->library), read_code, decoder);
    synchronize(decoder);
    if (decoder->has_ended || pt_insn_get_sync_offset(decoder->library, &decoder->skipped) < 0)
        decoder->skipped = trace.size;
    return decoder;
}

void ipt_decoder_free(struct ipt_decoder *decoder)
{
    if (decoder)
        pt_insn_free_decoder(decoder->library);
    free(decoder);
}

uint64_t ipt_decoder_skipped(const struct ipt_decoder *decoder)
{
    return decoder->skipped;
}

bool ipt_decoder_peek(const struct ipt_decoder *decoder, uint64_t *ticks)
{
    *ticks = decoder->burst_ticks;
    return !decoder->has_ended;
}

static void release_held(struct ipt_decoder *decoder, uint64_t next)
{
    decoder->held.next = next;
    if (decoder->held.size > 0)
        decoder->sink.instruction(decoder->sink.context, &decoder->held);
    decoder->held.size = 0;
}

/* True if a burst begins with it. */
static bool take_event(struct ipt_decoder *decoder)
{
    struct pt_event event;
    decoder->status = pt_insn_event(decoder->library, &event, sizeof event);
    if (decoder->status < 0)
        return false;
    switch (event.type) {
    case ptev_disabled:
        release_held(decoder, event.ip_suppressed ? 0 : event.variant.disabled.ip);
        return false;
    case ptev_async_disabled:
        release_held(decoder, event.variant.async_disabled.at);
        return false;
    case ptev_async_branch:
        release_held(decoder, event.variant.async_branch.from);
        return false;
    case ptev_overflow:
        release_held(decoder, 0);
        decoder->sink.gap(decoder->sink.context, GAP_TRACE_OVERFLOW, 0);
        break;
    case ptev_enabled:
        break;
    default:
        return false;
    }
    decoder->burst_ticks = event.has_tsc ? event.tsc : current_ticks(decoder);
    return true;
}

static enum instruction_kind kind_of(enum pt_insn_class class)
{
    switch (class) {
    case ptic_call:
        return INSTRUCTION_CALL;
    case ptic_return:
        return INSTRUCTION_RETURN;
    case ptic_jump:
        return INSTRUCTION_JUMP;
    case ptic_cond_jump:
        return INSTRUCTION_CONDITIONAL;
    case ptic_far_call:
    case ptic_far_return:
    case ptic_far_jump:
        return INSTRUCTION_FAR;
    default:
        return INSTRUCTION_PLAIN;
    }
}

/*
 * Code that is not what ran can loop for ever without needing another packet. Brent's method finds
 * a plain loop at once, and a limit ends the rest.
 */
static bool is_going_in_circles(struct ipt_decoder *decoder, const struct pt_insn *next)
{
    const uint64_t before = decoder->offset;
    pt_insn_get_offset(decoder->library, &decoder->offset);
    if (decoder->offset != before)
        decoder->instructions_at_offset = 0;
    if (++decoder->instructions_at_offset > MAX_INSTRUCTIONS_A_PACKET)
        return true;
    if (decoder->offset != before || decoder->status & pts_event_pending ||
        next->iclass == ptic_cond_jump || next->iclass == ptic_return) {
        decoder->blind_steps = 0;
        return false;
    }
    if (decoder->blind_steps > 0 && next->ip == decoder->landmark)
        return true;
    if ((decoder->blind_steps & (decoder->blind_steps + 1)) == 0)
        decoder->landmark = next->ip;
    decoder->blind_steps++;
    return false;
}

/* Returns the address that it tried, which libipt gives even when it fails. */
static uint64_t take_instruction(struct ipt_decoder *decoder)
{
    struct pt_insn next = {0};
    decoder->status = pt_insn_next(decoder->library, &next, sizeof next);
    release_held(decoder, next.ip);
    if (next.iclass != ptic_error) {
        decoder->held = (struct instruction){.kind = kind_of(next.iclass),
                                             .address = next.ip,
                                             .ticks = current_ticks(decoder),
                                             .size = MIN(next.size, INSTRUCTION_MAX_SIZE)};
        memcpy(decoder->held.code, next.raw, decoder->held.size);
    }
    if (decoder->status >= 0 && is_going_in_circles(decoder, &next))
        decoder->status = -pte_bad_query;
    return next.ip;
}

void ipt_decoder_run_burst(struct ipt_decoder *decoder)
{
    uint64_t address = 0;
    while (decoder->status >= 0)
        if (!(decoder->status & pts_event_pending))
            address = take_instruction(decoder);
        else if (take_event(decoder))
            return;

    release_held(decoder, 0);
    if (decoder->status == -pte_eos) {
        decoder->has_ended = true;
        return;
    }
    decoder->sink.gap(decoder->sink.context,
                      decoder->status == -pte_nomap ? GAP_CODE_MISSING : GAP_TRACE_UNDECODABLE,
                      address);
    synchronize(decoder);
}
