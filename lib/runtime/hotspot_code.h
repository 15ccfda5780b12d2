/*
 * The blobs of a JVM's code cache: compiled methods, and the stubs between them. A blob is copied
 * whole when a sample first meets it, so it can still be read once the JVM has gone.
 */
#pragma once

#include "lib/runtime/hotspot_methods.h"

#define BLOB_MAX_WITNESSES 2

enum blob_kind {
    BLOB_COMPILED,
    BLOB_NATIVE_WRAPPER,
    BLOB_STUB,
};

/* A place in a compiled method at which the JVM knows the calls that were inlined. */
struct described_place {
    uint32_t offset;
    uint32_t scope;
};

struct code_loop {
    uint32_t from;
    uint32_t until; /* its branch back */
    uint32_t scope;
};

/* What the instructions add to the described places. See hotspot_inlining.h. */
struct code_outline {
    bool is_made;
    bool describes_all; /* as with -XX:+DebugNonSafepoints */
    /* The instructions whose calls are known. One that never leads to the next has no scope. */
    ARRAY(struct described_place) landmarks;
    ARRAY(struct code_loop) loops; /* by their ends */
};

/* Offsets are from `start`. */
struct code_blob {
    uint64_t start;
    struct bytes bytes;
    enum blob_kind kind;
    char name[48];
    uint32_t frame_size; /* in bytes, with the return address; 0 if that is not known */
    uint32_t code;
    uint32_t frame_complete;

    /* For a method. */
    uint64_t method;
    uint32_t entry;
    uint32_t stubs;
    uint32_t deopt_handlers[2];
    uint32_t original_pc; /* the place in the frame that holds it, once it has been deoptimized */
    ARRAY(struct described_place) places;
    struct bytes scopes;
    struct bytes metadata;
    struct code_outline outline;

    uint64_t first_seen;
    uint64_t sure_from;   /* it was there for the samples from this time on */
    uint64_t likely_from; /* likewise, unless a class was unloaded before the JVM was first read */
    uint64_t replaced;    /* when other code was found to have left its place, or 0 */
    uint64_t confirmed;
    uint64_t used;
    bool is_due;
    bool is_overlapped; /* by a newer one */
    size_t first_heard;
    size_t witness_count;
    struct witness witnesses[BLOB_MAX_WITNESSES];
    size_t weight;
};

struct freed_code {
    uint64_t start;
    uint64_t size;
    uint64_t time; /* when that was seen */
};

/* Zeroed when empty. */
struct code_blobs {
    ARRAY(struct code_blob *) list; /* by address, and without overlaps */
    ARRAY(struct code_blob *) due;
    ARRAY(struct freed_code) freed;
    size_t weight;
};

bool hotspot_has_code_at(const struct hotspot_vm *vm, uint64_t address);

/* NULL if none is there. It will be confirmed when the job ends, and is valid until then. */
struct code_blob *code_blob_at(struct code_blobs *blobs, struct hotspot_vm *vm, uint64_t address);

/* How many of its places come before the offset. */
size_t code_blob_rank(const struct code_blob *blob, uint32_t offset);
/* NULL if that very offset is not described. */
const struct described_place *code_blob_place_at(const struct code_blob *blob, uint32_t offset);

struct inlined_call {
    uint64_t method;
    uint32_t bytecode; /* UINT32_MAX if it is not known */
    bool holds_monitor;
};

#define MAX_INLINED 128

struct inlined_calls {
    size_t count;
    struct inlined_call items[MAX_INLINED]; /* innermost first */
};

/* The calls of a scope. None if they make no sense. */
void code_blob_calls(const struct code_blob *blob, const struct hotspot_vm *vm, uint32_t scope,
                     struct inlined_calls *calls);

/* These are as for methods. */
void code_blobs_summon(struct code_blobs *blobs, struct hearing *hearing);
bool code_blobs_judge(struct code_blobs *blobs, const struct hotspot_vm *vm,
                      const struct hearing *hearing);
void code_blobs_doubt_new(struct code_blobs *blobs, const struct hotspot_vm *vm);
void code_blobs_prune(struct code_blobs *blobs, uint64_t before);
