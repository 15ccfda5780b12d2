/*
 * The registers and the top of the stack that the kernel copies with a sample. They hold secrets,
 * and are never stored.
 *
 * Copying them is most of what unwinding costs, so it is done once: from the ring into a pool of
 * memory that the daemon's sandbox has mapped too. Only the small descriptions travel after that.
 * The kernel also copies whatever lies above the thread's first frame, which is often most of it.
 * So the pool remembers where each thread's last stack ended, and leaves that out.
 */
#pragma once

#include "lib/base/array.h"
#include "lib/base/buffer.h"
#include "lib/format/sample.h"
#include "lib/unwind/machine.h"

/* Any thread may use the pool. It must outlive the dumps that are in it. */
struct stack_pool;

int stack_pool_new(const struct machine *machine, struct stack_pool **result);
void stack_pool_free(struct stack_pool *pool);
struct bytes stack_pool_bytes(const struct stack_pool *pool);
int stack_pool_descriptor(const struct stack_pool *pool);
/* For another process, which has been given the descriptor: the same bytes, or none. */
struct bytes stack_pool_map(int descriptor);

/* What one sample holds. */
struct stack_copy {
    struct bytes registers; /* those of its machine's sample_mask */
    struct stack chain;     /* the kernel's walk by frame pointers, which may be empty */
    struct bytes stack;     /* the first byte is at sp */
    struct bytes taken;     /* what a BPF program took for a runtime, at the sample; often none */
};

struct stack_dump {
    uint64_t sequence;
    uint64_t time; /* no later than the sample, and after its thread's exec */
    int32_t cpu;
    int32_t pid;
    int32_t tid;
    uint32_t abi; /* PERF_SAMPLE_REGS_ABI_32 or _64 */

    /* Its copy in the pool: the four parts, one after the other. */
    uint32_t offset;
    uint16_t register_count;
    uint16_t chain_depth;
    uint32_t stack_size;
    uint32_t taken_size;

    /* Its process's entries in a list of mappings: those that have ended, and then the rest. */
    uint32_t first_mapping;
    uint16_t ended_mappings;
    uint16_t current_mappings;
    /* And in a list of runtimes' files. */
    uint32_t first_runtime;
    uint32_t runtime_count;
};

/* Dumps, and the parts of a pool that they hold. Zeroed when empty. */
struct stack_dumps {
    ARRAY(struct stack_dump) list;
    struct stack_pool *pool;
    ARRAY(uint32_t) chunks;
    uint32_t left; /* in the last chunk */
};

/* False if the pool is full, or without memory. */
bool stack_dumps_add(struct stack_dumps *dumps, struct stack_pool *pool, struct stack_dump dump,
                     const struct stack_copy *copy);
/* Tells the pool that the first `size` bytes of a dump's stack end with its outermost frame. */
void stack_dumps_note_end(const struct stack_dumps *dumps, const struct stack_dump *dump,
                          uint32_t size);
/* The bytes of the pool that they hold. */
size_t stack_dumps_weight(const struct stack_dumps *dumps);
/* Gives the pool its bytes back, and leaves the dumps empty. */
void stack_dumps_release(struct stack_dumps *dumps);

/* False if the dump does not lie within the pool. */
bool stack_dump_find(const struct stack_dump *dump, struct bytes pool, struct stack_copy *copy);
