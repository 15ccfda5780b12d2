/*
 * The writer is the one thread that writes recordings. Each stream hands it finished blocks through
 * an input of its own, and has files of its own, so two streams of one store may overlap. The
 * writer decides when segments and files end. When a write fails it logs that, counts what is lost
 * as a gap, and goes on with the next segment.
 */
#pragma once

#include "daemon/store/host_notes.h"
#include "daemon/store/store.h"

struct writer_input;

/* Runs on the writer's thread after each wakeup, and returns when it is next due. */
typedef uint64_t writer_upkeep(void *context, uint64_t now, bool has_finished_file);

int writer_new(struct root *root, struct host_notes *host, writer_upkeep *upkeep, void *context,
               struct writer **made, struct error *error);
/* Once every input is closed: waits until all is written and synced. */
void writer_finish(struct writer *writer);
void writer_free(struct writer *writer);

/* Any thread may call the following. */

/* Waking this queue makes the upkeep run. */
struct queue *writer_queue(const struct writer *writer);
size_t writer_count_inputs(struct writer *writer, const struct store *store);
/* Has `queue` woken whenever a segment ends or an input goes. NULL stops that. */
void writer_watch(struct writer *writer, struct queue *queue);

enum writer_demand {
    DEMAND_NOTHING,
    DEMAND_CUT,      /* end the segments */
    DEMAND_ROTATION, /* end the files too; flight memory has none, and is left out */
};

/* Whether those recorders' streams are stored up to `time`. With `asks`, it hurries the rest. */
bool writer_has_reached(struct writer *writer, const text_list *recorders, uint64_t time,
                        enum writer_demand demand, bool asks);

/*
 * Asks for the stream's segment to end soon, at a time no earlier than the call. It is called on
 * any thread, with a lock held: it must only wake someone.
 */
typedef void writer_cut_request(void *context);

/* The time since the store's last stream ended becomes a gap. NULL without memory. */
struct writer_input *writer_input_open(struct store *store, writer_cut_request *request_cut,
                                       void *context);
/*
 * Takes the next whole blocks of one segment, which `part` sums up, and leaves `blocks` empty. It
 * waits while the writer's queue is full.
 */
void writer_input_put(struct writer_input *input, struct buffer *blocks, struct segment_part part);
/* After the last put: samples were lost for lack of memory, and no block could say so. */
void writer_input_lose(struct writer_input *input, struct gap_note losses);
/* Says when the stream ended, though its last blocks may still be to come. */
void writer_input_end(struct writer_input *input, uint64_t time);
/* After the last put. The writer finishes the file, frees the input and asks for no more cuts. */
void writer_input_close(struct writer_input *input);
