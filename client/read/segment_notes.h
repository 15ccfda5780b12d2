/* The part of segment_state.c that only client/read uses: its index of a segment's notes. */
#pragma once

#include "client/read/budget.h"
#include "client/read/line_notes.h"
#include "client/read/names.h"
#include "client/read/segment_state.h"
#include "client/read/symbol_files.h"
#include "lib/format/lives.h"

#define IDENTITY_CACHE_SIZE 64

/* Who a thread was for a while. */
struct identity {
    struct interval holds;
    int32_t tid;
    int32_t given_pid; /* by the sample */
    int32_t pid;
    const char *comm;
    const struct process_info *process;
};

struct known_process {
    struct process_note note;
    const struct process_info *process;
    const char *remark; /* or NULL */
};

struct known_module {
    struct module_note note;
    const struct function *unnamed; /* set at its first use */
    bool has_sought_file;
    struct symbol_file *file; /* that the reader was given; or NULL */
};

struct known_symbol {
    const char *name;
    const struct function *function; /* set at its first use */
};

#define OUTERMOST_FRAME (MAP_MISSING - 1)

/* A frame of an unwound stack. */
struct known_frame {
    uint64_t address;
    /* Its index, OUTERMOST_FRAME, or MAP_MISSING if its note is missing. Until the notes are
     * finished, it is an id. */
    uint32_t caller;
};

/* Samples that follow one another have their leaves together, which suits a processor's cache. */
#define LEAVES_IN_ROW 16

/* For each sample: twice its leaf's id, plus one if it is truncated; or MAP_MISSING. */
struct leaf_row {
    uint32_t leaves[LEAVES_IN_ROW];
};

/* Zeroed but for the first three. */
struct segment_state {
    struct names *names;
    struct symbol_files *symbol_files;
    struct budget *budget;
    uint64_t charged;

    ARRAY(struct buffer) payloads; /* that notes point into */
    uint64_t payload_bytes;
    ARRAY(struct note) timeline; /* gaps, marks, readings and traces */

    struct lives lives;
    ARRAY(struct known_process) processes;
    ARRAY(struct known_module) modules;
    ARRAY(struct known_symbol) symbols;
    ARRAY(struct known_frame) frames;
    ARRAY(struct remark_note) remarks;
    ARRAY(struct estimate_note) estimates;
    ARRAY(struct wait_note) waits;
    ARRAY(const char *) subjects; /* lasting */
    struct map subject_by_id;
    struct range_index process_index; /* a range starts at its time */
    struct range_index symbol_index;
    struct range_index bounds_index; /* it has no items */
    struct line_notes lines;
    struct map module_by_id;
    struct map frame_by_id;
    ARRAY(struct leaf_row) leaf_rows;
    struct map leaf_row_by_place;

    const struct function *unmapped[2]; /* in user space, and in the kernel */
    struct identity identities[IDENTITY_CACHE_SIZE];
};

/* Takes over the payload of a block of notes. -EBADMSG if it is malformed. */
int segment_notes_add(struct segment_state *state, struct buffer *payload);
int segment_notes_finish(struct segment_state *state);
void segment_notes_release(struct segment_state *state);

/* What a leaf_row has for the sample. */
static inline uint32_t segment_notes_leaf(const struct segment_state *state, int32_t cpu,
                                          uint64_t sequence)
{
    const uint32_t row =
        map_get(&state->leaf_row_by_place, sequence / LEAVES_IN_ROW, (uint32_t)cpu);
    return row == MAP_MISSING ? row : state->leaf_rows.items[row].leaves[sequence % LEAVES_IN_ROW];
}

void segment_find_identity(const struct segment_state *state, int32_t tid, int32_t pid,
                           uint64_t time, struct identity *identity);

/* Valid until the next call. `pid` is the sample's, which may be NO_PID. */
static inline const struct identity *segment_identify(struct segment_state *state, int32_t tid,
                                                      int32_t pid, uint64_t time)
{
    struct identity *cached = &state->identities[(uint32_t)tid % IDENTITY_CACHE_SIZE];
    if (cached->tid != tid || cached->given_pid != pid || !interval_holds(cached->holds, time))
        segment_find_identity(state, tid, pid, time, cached);
    return cached;
}

struct code_address {
    int32_t pid;
    bool in_kernel;
    bool is_return; /* so the call is just before it */
    uint64_t address;
};

/* Narrows `holds` to times that give the same frame. */
int segment_name_frame(struct segment_state *state, struct code_address code, uint64_t time,
                       struct frame *frame, struct interval *holds);
