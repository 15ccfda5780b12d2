/* A producer is a kernel event that writes to a CPU's ring. The ring finds it by a record's id. */
#pragma once

#include "daemon/drain/packed_ring.h"
#include "daemon/drain/ring.h"
#include "daemon/kernel/kernel_event.h"
#include "lib/base/map.h"
#include "lib/perf/process_record.h"
#include "lib/perf/sample_layout.h"

/* Every sample begins with its header and its event's id. */
#define SAMPLE_MIN_SIZE 16
#define RECENT_PROCESSES 16

/* What a group had counted at its last sample: in all, or for each thread if it is inherited. */
struct group_counts {
    struct map by_thread;
    ARRAY(uint64_t) values;
};

#define TRANSLATION_SIZE 1024

/*
 * Turns a record of an extension's event into a sample, on a lane's thread. `sample` is filled from
 * the record, and `registers` holds PERF_SAMPLE_REGS_USER's values. It sets the event, and a
 * payload that may be built in the TRANSLATION_SIZE bytes of `scratch`. False drops the sample.
 */
typedef bool sample_translator(void *state, uint64_t cookie, struct stored_sample *sample,
                               struct bytes registers, uint8_t *scratch);

typedef void process_record_sink(void *context, const struct process_record *record);

/* Gives the sink what an untranslated sample says of processes. It runs once, and may run early. */
typedef void process_teller(void *state, uint64_t cookie, const struct stored_sample *sample,
                            process_record_sink *sink, void *context);

struct producer {
    struct sample_layout layout;
    bool is_plain; /* its samples are stored as they are parsed; the ring sets this */
    bool is_sideband;
    bool is_preface; /* its records are no samples, but go with the next copy of a stack */
    bool is_batched;
    bool is_inherited;
    bool sees_outsiders; /* it samples the whole CPU, though the scope is some tasks */
    bool omits_own_work;
    bool may_repeat;  /* a thread may have this event twice: inherited, and opened for itself */
    uint8_t level;    /* of thinning (plan.h). An event's levels are neighbours in the ring */
    uint32_t event;   /* in the stream */
    uint32_t counted; /* how many other events' counts its samples hold */
    uint64_t weight;  /* of each sample, unless it has a period of its own */

    sample_translator *translate; /* or NULL */
    process_teller *tell;         /* or NULL; only beside `translate` */
    void *translator;             /* its state */
    uint64_t cookie;

    uint64_t id;
    struct kernel_event *kernel; /* borrowed; NULL if there is no count to read */

    /*
     * An event's level 0 sums here the hits that the samples of all its levels stand for. Each
     * higher level keeps a copy of that sum, made at its own last sample.
     */
    uint64_t weighed;
    uint64_t lost;
    uint64_t throttled_at;
    struct group_counts group;
};

/* It belongs to a lane, and is used only under the lane's lock. */
struct cpu_ring {
    struct ring ring;
    struct packed_ring packed;
    int32_t cpu;
    uint64_t sequence;   /* of the next sample */
    uint64_t drained_at; /* all that is still to be read entered the ring after this time */
    uint64_t peeked;     /* process records before this position have been taken already */
    uint64_t full_from;  /* no later than when it was last full */
    uint64_t counted_at; /* when its producers' counts of loss were last read */
    bool may_hide_loss;  /* it was full, and no record has told since whether any were lost */

    ARRAY(struct producer) producers;
    struct map producers_by_id;
    struct map turns; /* for cpu_ring_is_repeat */
    bool has_batched;
    bool has_tellers;
    struct buffer preface; /* the last, until its sample comes */
    int32_t preface_tid;
    int32_t recent_processes[RECENT_PROCESSES]; /* of the scope, that ran on this CPU */
};

/* -EINVAL unless its samples say which event and which thread they are of. */
int producer_set_layout(struct producer *producer, const struct perf_event_attr *attributes);

bool cpu_ring_add_producer(struct cpu_ring *ring, const struct producer *producer);
/* Only sideband events that were added first can be kept. */
void cpu_ring_remove_producers(struct cpu_ring *ring, bool keep_sideband);
void cpu_ring_release(struct cpu_ring *ring);

static inline struct producer *cpu_ring_find_producer(const struct cpu_ring *ring, uint64_t id)
{
    const uint32_t index = map_get(&ring->producers_by_id, id, 0);
    return index == MAP_MISSING ? NULL : &ring->producers.items[index];
}

static inline int32_t *cpu_ring_recent_pid(struct cpu_ring *ring, int32_t pid)
{
    return &ring->recent_processes[(uint32_t)pid % RECENT_PROCESSES];
}

/*
 * The weight of the next sample, which may be 0. While the level changes two producers see the
 * same hits, so a stand-in leaves out what the other's samples already stand for.
 */
static inline uint64_t producer_weigh(struct producer *producer)
{
    if (producer->level == 0) {
        producer->weighed += producer->weight;
        return producer->weight;
    }
    struct producer *original = producer - producer->level;
    const uint64_t weight =
        producer->weight - MIN(producer->weight, original->weighed - producer->weighed);
    original->weighed += weight;
    producer->weighed = original->weighed;
    return weight;
}

/* Whether the daemon caused the sample, which was taken at `time` or later. */
bool sample_is_own_work(const struct stored_sample *sample, uint64_t time);

/* Before the lane starts: some threads may have an event twice. */
void cpu_ring_expect_repeats(struct cpu_ring *ring);
/* Whether another producer of the same event has already given this sample of the thread. */
bool cpu_ring_is_repeat(struct cpu_ring *ring, const struct producer *producer, int32_t tid);

/* Sets what the leader's `counted` followers counted since its last sample. False on failure. */
bool producer_take_counts(struct producer *producer, int32_t tid,
                          const struct sample_extras *extras, uint64_t *counts);
