/* Looks up a segment's threads, processes and code as they were at a given time. */
#pragma once

#include "client/read/sample.h"

/* The version that held at the time, or else the nearest; NULL if there is none. */
const struct thread_note *segment_thread(const struct segment *segment, int32_t tid, uint64_t time);
/* Never NULL. */
const struct process_info *segment_process(const struct segment *segment, int32_t pid,
                                           uint64_t time);

/* The process's mapping of an address, or the kernel's for KERNEL_PID; or NULL. */
const struct mapping_note *segment_mapping(const struct segment *segment, int32_t pid,
                                           uint64_t address, uint64_t time);
const struct module_note *segment_module(const struct segment *segment, uint32_t id);

/* Names an address of a process, or of KERNEL_PID. Fails only without memory. */
int segment_resolve(const struct segment *segment, int32_t pid, uint64_t address, uint64_t time,
                    struct frame *frame);
/* The address of the innermost user frame that was unwound for that sample, or 0. */
uint64_t segment_unwound_leaf(const struct segment *segment, int32_t cpu, uint64_t sequence);

/* Its notes of open waits, as written. */
const struct wait_note *segment_waits(const struct segment *segment, size_t *count);

/*
 * Visits all the segment's notes of one type, whatever the window: threads, processes and mappings
 * by owner and without those that were replaced, and the rest as written.
 */
int segment_visit_notes(const struct segment *segment, enum note_type type, note_visitor *visit,
                        void *context);
