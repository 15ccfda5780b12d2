/*
 * Stacks and ips are nodes of a prefix tree. A frame is an offset in a file, so that the same code
 * is the same node in every process; a *binding* says where a process has that file. A zeroed
 * encoder or decoder is empty.
 */
#pragma once

#include "lib/format/encoder.h"
#include "lib/format/hints.h"
#include "lib/format/model.h"

#define EMPTY_STACK 0
#define PAGE_BITS 16 /* frames are stored as a page of a file, and two bytes */

/* The first file numbers stand for ranges of addresses: an offset in them is the address. */
enum {
    FILE_LOW, /* below 4 GiB: keeps the junk that a stack walk finds apart from real code */
    FILE_USER,
    FILE_KERNEL,
    FILE_FIRST_BOUND,
};

#define RECENT_FRAME_BITS 11

/* A frame that has been encoded and listed in this block, with its owner's hints as they are. */
struct recent_frame {
    uint64_t address;
    uint32_t caller;
    int32_t owner;
    uint32_t stamp; /* says which block and which hints */
    uint32_t node;
};

struct stack_encoder {
    struct hint_table hints;
    uint32_t segment; /* counts resets */

    struct map node_by_frame;
    struct map page_by_number;
    struct map file_by_identity;
    ARRAY(uint32_t) node_epochs;  /* for each node but the root: when it was last listed as used */
    ARRAY(uint64_t) newest_pages; /* for each file */
    int32_t bound_owner;
    uint64_t bound_bias;

    /* A node's address depends on the process and its bindings. A change begins a new epoch. */
    uint32_t epoch;
    uint32_t block_epoch;
    int32_t owner;
    struct map listed;

    /* The tables above seldom fit a processor's cache. This does, and has most of the frames. */
    uint32_t block_stamp;
    struct recent_frame *recent; /* NULL until the first frame */
};

/* Where stack_encode writes. */
struct stack_sink {
    struct buffer *columns;
    struct sample_block *block; /* for the addresses used */
    size_t *weight;
};

void stack_encoder_release(struct stack_encoder *encoder);
/* Forgets all but the hints. */
void stack_encoder_reset(struct stack_encoder *encoder);
void stack_encoder_begin_block(struct stack_encoder *encoder);

/* Whose bindings a sample uses. */
static inline int32_t stack_owner(struct thread_use thread)
{
    return thread.pid != NO_PID ? thread.pid : thread.tid;
}

/*
 * The stack's node; MAP_MISSING without memory. It writes the bindings that are missing and, if it
 * sets `branch`, the new frames.
 */
uint32_t stack_encode(struct stack_encoder *encoder, const struct stack_sink *sink,
                      struct thread_use thread, bool in_kernel, struct stack stack,
                      uint32_t *branch);

struct stack_node {
    uint64_t offset;
    uint32_t file;
    uint32_t caller;
    uint32_t depth;
};

struct stack_page {
    uint64_t number;
    uint32_t file;
};

struct stack_file {
    uint64_t newest_page;
    /* The binding that was last looked up. */
    int32_t owner;
    uint64_t bias;
};

struct stack_decoder {
    ARRAY(struct stack_node) nodes; /* node N is at N - 1 */
    ARRAY(struct stack_page) pages;
    ARRAY(struct stack_file) files;
    ARRAY(uint64_t) biases;
    struct map bias_by_owner;
    int32_t bound_owner;
    uint64_t bound_bias;
};

void stack_decoder_release(struct stack_decoder *decoder);

/* Each returns 0, -EBADMSG or -ENOMEM. */
int stack_decode_binding(struct stack_decoder *decoder, struct cursor *columns, size_t *weight);
int stack_decode_branch(struct stack_decoder *decoder, struct cursor *columns, size_t *weight,
                        uint64_t branch, uint64_t *node);
/* Writes the node's addresses, leaf first, if there is room for them. */
int stack_decode(struct stack_decoder *decoder, uint64_t node, int32_t owner, uint64_t *frames,
                 size_t room, uint32_t *depth);
