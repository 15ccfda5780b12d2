/* A segment's source and text notes, looked up by module and offset. Zeroed, it has none. */
#pragma once

#include "client/read/names.h"
#include "lib/base/range_index.h"

struct line_notes {
    ARRAY(struct known_source) sources;
    struct range_index source_index;
    ARRAY(const char *) texts;
    struct map text_by_id;
};

/* The note's payload must outlive `notes`. */
int line_notes_add(struct line_notes *notes, const struct note *note);
/* Call it once, after the last is added. */
int line_notes_finish(struct line_notes *notes);
uint64_t line_notes_weight(const struct line_notes *notes);
void line_notes_release(struct line_notes *notes);

bool line_notes_has_module(const struct line_notes *notes, uint32_t module);
/* Sets NULL if there is no note for the offset, or it is damaged. Fails only without memory. */
int line_notes_find(struct line_notes *notes, struct names *names, const struct module_note *module,
                    uint64_t offset, const struct code_lines **lines);
