/*
 * Describes threads, processes, modules and mappings in the segment being annotated: each once, and
 * again only when it ends. It belongs to the annotator's thread.
 */
#pragma once

#include "daemon/process/process_table.h"

struct noted_mapping {
    struct mapping_note note;
    uint32_t previous; /* of the same pid, while they have not ended; or MAP_MISSING */
};

struct segment_notes {
    uint64_t serial; /* of the segment, from 1; what `noted_in` members hold */
    void (*write)(void *context, const struct note *note);
    void *context;

    ARRAY(struct module *) modules; /* held, in the order of their ids */
    ARRAY(struct noted_mapping) mappings;
    struct map mapping_by_place;
    struct map last_mapping_by_pid;
};

/* Keeps the notes true as the table changes. */
struct process_listener segment_notes_listener(struct segment_notes *notes);

static inline void segment_notes_write(struct segment_notes *notes, const struct note *note)
{
    notes->write(notes->context, note);
}

void segment_notes_add_thread(struct segment_notes *notes, struct thread *thread);
void segment_notes_add_process(struct segment_notes *notes, struct process *process);
/* Returns its id, or 0 without memory. */
uint32_t segment_notes_add_module(struct segment_notes *notes, struct module *module);
/* Describes it again, now that more is known. */
void segment_notes_update_module(struct segment_notes *notes, const struct module *module);
void segment_notes_add_mapping(struct segment_notes *notes, const struct mapping_note *mapping);

/* Forgets the segment, and begins the next. */
void segment_notes_reset(struct segment_notes *notes);
