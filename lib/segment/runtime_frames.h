/*
 * Gives the frames of runtimes their addresses, and describes them in each segment that uses them,
 * with the notes that native code has. An address is never given twice, and lasts for as long as
 * each segment uses it, so a checkpoint can carry it on.
 */
#pragma once

#include "lib/base/dictionary.h"
#include "lib/runtime/frame_address.h"
#include "lib/segment/process_notes.h"

struct known_runtime_frame {
    uint64_t number;
    uint64_t noted_in;
};

/* Zeroed, it is empty. */
struct runtime_frames {
    struct dictionary descriptions;
    ARRAY(struct known_runtime_frame) known; /* for each of those, so with rising numbers */
    uint64_t next_number;

    /* Of this segment. */
    uint64_t weight_kept; /* from the one before */
    uint32_t modules[RUNTIME_RANGES];
    struct dictionary texts; /* each after a byte for its runtime */
    struct map remarked;     /* by pid, and a hash of the remark */
};

void runtime_frames_release(struct runtime_frames *frames);

/* Turns the job's own numbers into lasting addresses, and notes its remarks. */
void runtime_frames_take_answer(struct runtime_frames *frames, struct process_notes *notes,
                                const struct symbol_job *job);
/* Notes the frame, and that the process has its runtime's range. */
void runtime_frames_describe(struct runtime_frames *frames, struct process_notes *notes,
                             struct module_table *modules, const struct process *process,
                             uint64_t address);

/* Whether the segment should end, so that frames can be forgotten. */
bool runtime_frames_are_heavy(const struct runtime_frames *frames);
void runtime_frames_end_segment(struct runtime_frames *frames, uint64_t segment);
