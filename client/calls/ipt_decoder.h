/*
 * Wraps libipt's instruction decoder. It decodes a burst at a time: what ran from one
 * start of tracing to the next. Only between bursts can a CPU's trace change threads.
 */
#pragma once

#include "client/calls/flow.h"
#include "lib/format/stream.h"

#define GAP_TRACE_OVERFLOW "trace-overflow"
#define GAP_CODE_MISSING "code-missing"
#define GAP_TRACE_UNDECODABLE "trace-undecodable"

enum instruction_kind {
    INSTRUCTION_PLAIN,
    INSTRUCTION_CALL,
    INSTRUCTION_RETURN,
    INSTRUCTION_JUMP,
    INSTRUCTION_CONDITIONAL,
    INSTRUCTION_FAR, /* a system call, for one */
};

struct instruction {
    enum instruction_kind kind;
    uint64_t address;
    uint64_t next;  /* where control went, or 0 if that was not traced */
    uint64_t ticks; /* or 0 */
    uint8_t size;
    uint8_t code[INSTRUCTION_MAX_SIZE];
};

struct ipt_sink {
    void *context;
    /* Copies up to `size` bytes of code, and returns how many. */
    size_t (*read_code)(void *context, uint64_t address, uint8_t *code, size_t size);
    void (*instruction)(void *context, const struct instruction *instruction);
    void (*gap)(void *context, const char *cause, uint64_t address);
};

struct ipt_decoder;

/* The trace, which is not empty, must outlive it. NULL without memory. */
struct ipt_decoder *ipt_decoder_new(struct bytes trace, const struct stream *stream,
                                    const struct ipt_sink *sink);
void ipt_decoder_free(struct ipt_decoder *decoder);

/* The bytes before the first sync point, which cannot be decoded. */
uint64_t ipt_decoder_skipped(const struct ipt_decoder *decoder);
/* Whether there is another burst, and its timestamp or 0. */
bool ipt_decoder_peek(const struct ipt_decoder *decoder, uint64_t *ticks);
void ipt_decoder_run_burst(struct ipt_decoder *decoder);
