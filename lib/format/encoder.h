/*
 * Turns one lane's samples into blocks. A lane is the CPUs that one thread drains; that thread owns
 * the encoder. Samples come in runs: what one drain found in one ring, in ring order.
 *
 * Blocks depend on those before them in the segment. So after any failure, or if a finished block
 * is not stored, encoder_reset must begin a new segment.
 */
#pragma once

#include "lib/format/block.h"
#include "lib/format/sample.h"
#include "lib/format/stream.h"

struct encoder;

/* The stream must outlive the encoder. NULL without memory. */
struct encoder *encoder_new(const struct stream *stream, uint16_t lane);
void encoder_free(struct encoder *encoder);
const struct stream *encoder_stream(const struct encoder *encoder);

/*
 * `sequence` numbers the run's first sample among this CPU's (which may be NO_CPU). No record of
 * the run entered the ring before `from` or after `until`. A run without samples costs nothing.
 */
void encoder_begin_run(struct encoder *encoder, int32_t cpu, uint64_t sequence, uint64_t from);
void encoder_end_run(struct encoder *encoder, uint64_t until);

/* True once the block is full: end the run and finish the block before adding more. */
bool encoder_add_sample(struct encoder *encoder, const struct stored_sample *sample);
#define ENCODER_MAX_BURST 32

/* A sample of an untimed event that holds nothing but a tid and a payload. */
struct bare_sample {
    const uint8_t *payload;
    uint32_t size;
    uint32_t event;
    int32_t tid;
};

/* The same as adding each of up to ENCODER_MAX_BURST in turn, and faster. */
bool encoder_add_burst(struct encoder *encoder, const struct bare_sample *samples, size_t count);

/* A timed record that is no sample. It is stored only if it narrows a sample's bounds. */
void encoder_add_anchor(struct encoder *encoder, uint64_t time);
/* Records were lost here, so estimates must not be spread across this point. */
void encoder_add_loss(struct encoder *encoder);

/*
 * Hints, which change only the size: the same code has the same number in every process, wherever
 * it is mapped. `file` is any number that identifies the mapped file.
 */
void encoder_hint_mapping(struct encoder *encoder, int32_t pid, uint64_t start, uint64_t size,
                          uint64_t offset, uint64_t file);
void encoder_hint_fork(struct encoder *encoder, int32_t pid, int32_t parent);
void encoder_hint_exec(struct encoder *encoder, int32_t pid);

struct thread_use {
    int32_t pid; /* NO_PID if no sample gave it */
    int32_t tid;
};

struct address_use {
    struct thread_use thread; /* meaningless in the kernel */
    bool in_kernel;
    uint64_t address; /* maybe a return address, whose call is at address - 1 */
};

/* A finished block, and what its samples use: the state that the segment's notes must hold. */
struct sample_block {
    struct block_summary summary;
    struct buffer payload;
    ARRAY(struct thread_use) threads;
    ARRAY(struct address_use) addresses;
    ARRAY(uint32_t) samples_by_event;
};

void sample_block_release(struct sample_block *block);

/* The samples added since the last block was finished. */
uint32_t encoder_pending(const struct encoder *encoder);

/*
 * Outside a run, fills `block`, which is zeroed or holds an earlier block's memory to reuse. On
 * -ENOMEM only its summary is set, so that the loss can be counted.
 */
int encoder_finish_block(struct encoder *encoder, struct sample_block *block);

/* Whether the dictionaries have grown enough that the segment should end soon. */
bool encoder_wants_new_segment(const struct encoder *encoder);
/* Whether it must end before another block, or readers would refuse it. */
bool encoder_needs_new_segment(const struct encoder *encoder);
/* Begins a segment: forgets the dictionaries and any unfinished block, and keeps the hints. */
void encoder_reset(struct encoder *encoder);
