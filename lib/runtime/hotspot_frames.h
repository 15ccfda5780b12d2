/*
 * Names and leaves the frames of a JVM's code, which keeps no frame pointer.
 *
 * An interpreted frame is found by the frame pointer, and holds its method. A compiled one has a
 * fixed size, except at either end of the method, where the instructions are followed. Every step
 * must arrive at an address to which the JVM could return, or the stack ends there.
 */
#pragma once

#include "lib/runtime/hotspot_code.h"

#define KNOWN_RETURN_BITS 9

/* A described return address in a method of a lasting class. Most frames have one that recurs. */
struct known_return {
    uint64_t address; /* 0 in a free slot */
    struct code_blob *blob;
    uint64_t frame;
};

/* Zeroed but for `vm.process`. */
struct hotspot_frames {
    struct hotspot_vm vm;
    struct code_blobs blobs;
    struct java_methods methods;
    bool keeps_frame_pointers; /* it has been seen to run with -XX:+PreserveFramePointer */

    uint64_t last_caller; /* where the last step from one of its frames arrived */

    /* The frames of the job in hand, by their places. */
    struct map named_by_place;
    ARRAY(uint64_t) named;
    struct known_return *returns; /* or NULL */
};

enum unwind_outcome hotspot_step(struct hotspot_frames *frames, uint64_t time,
                                 struct frame_state *state, uint64_t *frame);
/* When a job ends, or is to be done again. */
void hotspot_forget_frames(struct hotspot_frames *frames);
