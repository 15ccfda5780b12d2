#include "client/calls/packets.h"

#include <intel-pt.h>
#include <inttypes.h>

#include "client/calls/snapshot.h"
#include "lib/base/cleanup.h"

DEFINE_CLEANUP(struct pt_packet_decoder *, pt_pkt_free_decoder)

/* As Intel's manual names them. */
static const char *const names[] = {
    [ppt_pad] = "PAD",        [ppt_psb] = "PSB",         [ppt_psbend] = "PSBEND",
    [ppt_fup] = "FUP",        [ppt_tip] = "TIP",         [ppt_tip_pge] = "TIP.PGE",
    [ppt_tnt_8] = "TNT",      [ppt_tip_pgd] = "TIP.PGD", [ppt_tnt_64] = "TNT",
    [ppt_mode] = "MODE.Exec", [ppt_pip] = "PIP",         [ppt_vmcs] = "VMCS",
    [ppt_cbr] = "CBR",        [ppt_tsc] = "TSC",         [ppt_tma] = "TMA",
    [ppt_mtc] = "MTC",        [ppt_cyc] = "CYC",         [ppt_stop] = "TraceStop",
    [ppt_ovf] = "OVF",        [ppt_mnt] = "MNT",         [ppt_exstop] = "EXSTOP",
    [ppt_mwait] = "MWAIT",    [ppt_pwre] = "PWRE",       [ppt_pwrx] = "PWRX",
    [ppt_ptw] = "PTW",
};

struct packet_value {
    char text[72];
};

static const char *name_of(const struct pt_packet *packet)
{
    if (packet->type == ppt_mode && packet->payload.mode.leaf == pt_mol_tsx)
        return "MODE.TSX";
    return (size_t)packet->type < COUNT_OF(names) && names[packet->type] ? names[packet->type]
                                                                         : "unknown";
}

static struct packet_value hexadecimal(uint64_t number)
{
    struct packet_value value;
    snprintf(value.text, sizeof value.text, "0x%" PRIx64, number);
    return value;
}

/* Taken or not, the oldest first. */
static struct packet_value branches(const struct pt_packet_tnt *packet)
{
    struct packet_value value = {0};
    const unsigned count = MIN(packet->bit_size, 64U);
    for (unsigned i = 0; i < count; i++)
        value.text[i] = packet->payload >> (count - 1 - i) & 1 ? 'T' : 'N';
    return value;
}

static struct packet_value value_of(const struct pt_packet *packet)
{
    switch (packet->type) {
    case ppt_tnt_8:
    case ppt_tnt_64:
        return branches(&packet->payload.tnt);
    case ppt_fup:
    case ppt_tip:
    case ppt_tip_pge:
    case ppt_tip_pgd:
        return hexadecimal(packet->payload.ip.ip);
    case ppt_pip:
        return hexadecimal(packet->payload.pip.cr3);
    case ppt_cbr:
        return hexadecimal(packet->payload.cbr.ratio);
    case ppt_tsc:
        return hexadecimal(packet->payload.tsc.tsc);
    case ppt_tma:
        return hexadecimal(packet->payload.tma.ctc);
    case ppt_mtc:
        return hexadecimal(packet->payload.mtc.ctc);
    case ppt_cyc:
        return hexadecimal(packet->payload.cyc.value);
    case ppt_ptw:
        return hexadecimal(packet->payload.ptw.payload);
    default:
        return (struct packet_value){0};
    }
}

static void print_packet(struct json_writer *json, const struct track *track, uint64_t position,
                         const char *name, const char *value)
{
    const bool has_cpu = track->cpu != NO_CPU;
    if (!json) {
        printf("%s %-4" PRId32 " %08" PRIx64 "  %s%s%s\n", has_cpu ? "cpu" : "tid",
               has_cpu ? track->cpu : track->tid, position, name, *value ? " " : "", value);
        return;
    }
    json_begin_object(json, NULL);
    json_put_signed(json, has_cpu ? "cpu" : "tid", has_cpu ? track->cpu : track->tid);
    json_put_unsigned(json, "position", position);
    json_put_text(json, "packet", name);
    json_put_text(json, "value", *value ? value : NULL);
    json_end_object(json);
}

static int print_piece(struct json_writer *json, const struct track *track,
                       const struct trace_piece *piece)
{
    struct pt_config config;
    pt_config_init(&config);
    config.begin = piece->data.data;
    config.end = config.begin + piece->data.size;
    CLEANUP(pt_pkt_free_decoder_pointer)
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    if (!decoder)
        return -ENOMEM;
    while (pt_pkt_sync_forward(decoder) >= 0)
        for (int status = 0; status >= 0;) {
            struct pt_packet packet;
            uint64_t offset = 0;
            pt_pkt_get_offset(decoder, &offset);
            status = pt_pkt_next(decoder, &packet, sizeof packet);
            if (status == -pte_eos)
                return 0;
            if (status < 0)
                print_packet(json, track, piece->position + offset, "bad",
                             pt_errstr(pt_errcode(status)));
            else if (packet.type != ppt_pad)
                print_packet(json, track, piece->position + offset, name_of(&packet),
                             value_of(&packet).text);
        }
    return 0;
}

int packets_print(const struct segment *segment, struct json_writer *json, struct error *error)
{
    CLEANUP(snapshot_release) struct snapshot snapshot = {0};
    if (snapshot_load(&snapshot, segment) < 0)
        return error_no_memory(error);
    ARRAY_FOR_EACH(track, &snapshot.tracks)
        ARRAY_FOR_EACH(piece, &track->pieces)
            if (print_piece(json, track, piece) < 0)
                return error_no_memory(error);
    return 0;
}
