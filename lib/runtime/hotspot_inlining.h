/*
 * Tells which inlined methods an instruction of a compiled method is in.
 *
 * The JVM describes only the places where it can stop a thread, and a sample is seldom at one. The
 * nearest place may be in another inlined method, or in one that never runs. So a method is named
 * only if the places on both sides of the instruction are in the same call of it, or if the
 * instruction is in one of its loops. Otherwise the sample counts for the method's caller.
 */
#pragma once

#include "lib/runtime/hotspot_code.h"

/* None if nothing is known but the blob's own method. It adds to the blob, and to its weight. */
void inlining_at(struct code_blobs *blobs, struct code_blob *blob, const struct hotspot_vm *vm,
                 uint32_t offset, struct inlined_calls *calls);
