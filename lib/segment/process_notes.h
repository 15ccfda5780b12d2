/*
 * Describes threads, processes, modules and mappings in the segment being built: each once, and
 * again only when it ends.
 */
#pragma once

#include "lib/process/process_table.h"

struct noted_mapping {
    struct mapping_note note;
    uint32_t previous; /* of the same pid, while they have not ended; or MAP_MISSING */
};

struct process_notes {
    uint64_t serial; /* of the segment, from 1; what `noted_in` members hold */
    void (*write)(void *context, const struct note *note);
    void *context;

    ARRAY(struct module *) modules; /* held, in the order of their ids */
    ARRAY(struct noted_mapping) mappings;
    struct map mapping_by_place;
    struct map last_mapping_by_pid;
};

/* Keeps the notes true as the table changes. */
struct process_listener process_notes_listener(struct process_notes *notes);

static inline void process_notes_write(struct process_notes *notes, const struct note *note)
{
    notes->write(notes->context, note);
}

void process_notes_add_thread(struct process_notes *notes, struct thread *thread);
void process_notes_add_process(struct process_notes *notes, struct process *process);
/* Returns its id, or 0 without memory. */
uint32_t process_notes_add_module(struct process_notes *notes, struct module *module);
/* Describes it again, now that more is known. */
void process_notes_update_module(struct process_notes *notes, const struct module *module);
void process_notes_add_mapping(struct process_notes *notes, const struct mapping_note *mapping);

/* Forgets the segment, and begins the next. */
void process_notes_reset(struct process_notes *notes);
