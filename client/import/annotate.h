/* Works out which threads, processes, mappings and symbols a segment's samples need as notes. */
#pragma once

#include "client/import/binaries.h"
#include "lib/format/encoder.h"

/* Start from a zeroed one with the first four members set. */
struct annotation {
    const struct history *history;
    struct binaries *binaries; /* NULL leaves symbols out */
    note_visitor *write;
    void *context;

    uint64_t from; /* of what was used */
    uint64_t until;
    ARRAY(struct thread_use) threads;
    ARRAY(struct address_use) addresses;
    struct map seen;
    struct map written;
    size_t code_size;

    struct map unnamed; /* the ids of modules whose symbols were wanted and not found */
    bool is_code_cut;
};

void annotation_release(struct annotation *annotation);

int annotation_add_block(struct annotation *annotation, const struct sample_block *block);
/* A hardware trace of this thread can lead anywhere: this writes all its process's code. */
int annotation_add_traced(struct annotation *annotation, int32_t tid);
/* Writes the notes, and starts afresh. */
int annotation_finish_segment(struct annotation *annotation);
