/*
 * Every reading command uses a reader. It finds the files or fetches them, counts each
 * segment once, places samples in time, names their processes and functions, selects and merges.
 */
#pragma once

#include "client/cli/command.h"
#include "client/cli/json_writer.h"
#include "client/read/sample.h"

struct reader;

/*
 * Opens the invocation's arguments under its selection; given none, fetches from its daemons.
 * Damage is named on standard error as it is found, and sets `is_incomplete` in the invocation,
 * which must outlive the reader.
 */
int reader_open(struct invocation *invocation, struct reader **reader, struct error *error);
void reader_free(struct reader *reader);

/* For CLEANUP. */
static inline void reader_free_pointer(struct reader **reader)
{
    reader_free(*reader);
}

/* Replaces the selection for later reads. It must outlive them. */
int reader_select(struct reader *reader, const struct selection *selection, struct error *error);
const struct selection *reader_selection(const struct reader *reader);

enum read_flag {
    /* By time: monotonic within a boot, and wall time across boots and hosts. Without it segments
     * come one at a time, each CPU's samples in ring order, in memory that does not grow with
     * hosts.
     */
    READ_ORDERED = 1 << 0,
    /* The same order within each boot, but one boot after another, so memory stays small. */
    READ_ORDERED_BY_BOOT = 1 << 1,
    READ_STACKS = 1 << 2,
    /* Samples without a stack get the nearest of the same thread's reference. */
    READ_BORROWED_STACKS = 1 << 3,
    /* Leaves --cpu, --pid, --comm and --where to the consumer: see reader_selects. */
    READ_UNFILTERED = 1 << 4,
    /* Also the samples of `waits` that come after the window, if their waits began by its end. */
    READ_LATE_WAITS = 1 << 5,
};

/* A callback's result that ends reading early, as a success. */
#define READ_STOP 1

/* Any callback may be NULL. Each returns 0, READ_STOP, or a negative errno with `error` set. */
struct consumer {
    unsigned flags; /* enum read_flag */
    void *context;

    /* Before and after all else of a segment. In ordered reading several may be open at once. */
    int (*begin_segment)(void *context, const struct segment *segment, struct error *error);
    int (*end_segment)(void *context, const struct segment *segment, struct error *error);
    /*
     * The gaps, marks, readings and traces that touch the window, for the selected CPUs, before
     * their segment's samples. A note's `event` is an index into segment->origin->events.
     */
    int (*note)(void *context, const struct segment *segment, const struct note *note,
                struct error *error);
    int (*sample)(void *context, const struct sample *sample, struct error *error);
};

/* May be called again, for another pass. Fails if a window was given and holds nothing. */
int reader_read(struct reader *reader, const struct consumer *consumer, struct error *error);

/*
 * Gives the samples of one origin from before `time`, in order, and the gaps of its recorder: from
 * the last checkpoint on, or else from the start of the recording. They do not count as the
 * window's. It may be called during another read.
 */
int reader_read_earlier(struct reader *reader, const struct origin *origin, uint64_t time,
                        const struct consumer *consumer, struct error *error);

/*
 * Makes a sample of the note of an open wait, with its stack if that is being read, and without
 * values. It is valid until the next sample. Call it from a consumer, while the segment is open.
 */
int reader_sample_wait(const struct segment *segment, const struct wait_note *note,
                       struct sample *sample);

/* Finds the spans of the window for reader_coverage, without reading anything. */
int reader_find_spans(struct reader *reader, struct error *error);

/* Whether a sample passes --cpu, --pid, --comm and --where. */
bool reader_selects(const struct reader *reader, const struct sample *sample);
bool reader_selects_all(const struct reader *reader);
/* Whether a wait passes what --where says of `state` and `waker`. Texts are lasting, or NULL. */
bool reader_selects_wait(const struct reader *reader, const char *state, const char *waker);

/* A lasting copy of a text; NULL without memory. */
const char *reader_keep_text(struct reader *reader, const char *text);
/* Counts a consumer's tables against --max-memory. `charged` is what they weighed before. */
int reader_charge(struct reader *reader, uint64_t *charged, uint64_t weight, struct error *error);
uint64_t reader_memory_limit(const struct reader *reader);

/* Known once the reader is open. Those of recorders that are not selected are left out. */
struct event *const *reader_events(const struct reader *reader, size_t *count);
struct origin *const *reader_origins(const struct reader *reader, size_t *count);

/* With what was found in each: see inputs.h. */
const struct input_file *reader_files(const struct reader *reader, size_t *count);

/* The following describe the last reader_read. Their texts are lasting. */

struct gap {
    const struct origin *origin;
    const struct event *event; /* or NULL */
    int64_t wall_offset;
    struct gap_note note;
};

struct mark {
    const struct origin *origin;
    int64_t wall_offset;
    struct mark_note note;
};

/* Time that an origin recorded without a break, within the window. */
struct span {
    const struct origin *origin;
    int64_t wall_offset;
    uint64_t from;
    uint64_t until;
};

struct coverage {
    ARRAY(struct gap) gaps; /* by wall time, as are the marks */
    ARRAY(struct mark) marks;
    ARRAY(struct span) spans;
    int64_t wall_from; /* over all spans */
    int64_t wall_until;
    size_t hosts; /* that have a span */
    size_t runs;  /* of `perftaped -- COMMAND` */
    size_t files;
    size_t segments;
    uint64_t bytes;         /* of all the files */
    bool has_made_up_times; /* in some span, times show only an order, so there are no rates */
};

const struct coverage *reader_coverage(const struct reader *reader);

/* Leaves in the coverage only the gaps that touch these wall times. */
void reader_keep_gaps(struct reader *reader, int64_t since, int64_t until);

/* Says in a line for each cause what the window's gaps are; nothing if it has none.
 * It also says so if the window adds up several runs of a command. */
void reader_print_gaps(const struct reader *reader, FILE *out);
/* Adds the members "gaps" and "runs", as `info` has them. */
void reader_put_gaps(const struct reader *reader, struct json_writer *writer);
