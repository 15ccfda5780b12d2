/*
 * The intake is where a source hands over what it reads: samples, anchors, losses and process
 * records. It encodes them into the batch in hand, so a source knows nothing of the format. The
 * calls for each sample are inline, and cost nothing of their own.
 *
 * Its owner, a lane or the importer, provides the batches, passes them on to the builder and ends
 * segments. One thread uses it.
 */
#pragma once

#include "lib/base/map.h"
#include "lib/sched/waits.h"
#include "lib/segment/batch.h"

/* Zeroed but for the first two members. It owns the encoder. */
struct intake {
    struct encoder *encoder;
    struct batch *batch;
    struct map cgroups_told; /* for each thread and CPU, a hash of what the batch last said */
    uint64_t last_told;
    bool is_examined; /* for whether its stream has checkpoints */
    bool has_checkpoints;
    bool has_waits;
    uint32_t waits_event; /* if so */
    struct wait_fields wait_fields;
    struct map named_threads; /* by those samples of the block: their wakers, say */
    struct sample_place next; /* of the run's next sample, if so */
};

void intake_release(struct intake *intake);
/* Outside a run, puts the samples so far into the batch. On -ENOMEM only their summary is there. */
int intake_finish_block(struct intake *intake);

/*
 * A run is consecutive records of one CPU, none of which is from before `from` or after `until`.
 * `sequence` numbers its first sample among that CPU's.
 */
void intake_begin_run(struct intake *intake, int32_t cpu, uint64_t sequence, uint64_t from);

static inline void intake_end_run(struct intake *intake, uint64_t until)
{
    encoder_end_run(intake->encoder, until);
}

/* For the two functions below. */
void intake_follow_threads(struct intake *intake, const struct stored_sample *sample);
void intake_name_threads(struct intake *intake, const struct stored_sample *wait);

/* Both are true once the batch is full: end the run, and have the owner pass the batch on. */
static inline bool intake_add_sample(struct intake *intake, const struct stored_sample *sample)
{
    if (intake->has_checkpoints)
        intake_follow_threads(intake, sample);
    if (intake->has_waits && sample->event == intake->waits_event)
        intake_name_threads(intake, sample);
    return encoder_add_sample(intake->encoder, sample);
}

static inline bool intake_add_burst(struct intake *intake, const struct bare_sample *samples,
                                    size_t count)
{
    for (size_t i = 0; intake->has_checkpoints && i < count; i++)
        intake_follow_threads(
            intake, &(struct stored_sample){.event = samples[i].event,
                                            .pid = NO_PID,
                                            .tid = samples[i].tid,
                                            .payload = {samples[i].payload, samples[i].size}});
    return encoder_add_burst(intake->encoder, samples, count);
}

/* A known time between the samples. */
static inline void intake_add_anchor(struct intake *intake, uint64_t time)
{
    encoder_add_anchor(intake->encoder, time);
}

/* Records are missing at this place in the run. How many is for a gap note to say. */
static inline void intake_add_loss(struct intake *intake)
{
    encoder_add_loss(intake->encoder);
}

/* A process record may be handed over ahead of its turn. False if there is no room for it. */
static inline bool intake_add_record(struct intake *intake, const struct process_record *record)
{
    return batch_add_record(intake->batch, record);
}

/* Call it at the record's own place among the samples: knowing the mappings makes them smaller. */
void intake_pass_record(struct intake *intake, const struct process_record *record, int32_t cpu);

/* The cgroup that a sample was in. */
struct cgroup_sighting {
    uint64_t id;
    uint64_t time; /* the sample's, or else the earliest that it can have */
    int32_t tid;
    int32_t cpu;
    bool is_timed;
    bool is_tracepoint;
};

/* Cgroups are stored with processes, so a sample's need only be added if this is true. */
bool intake_cgroup_is_news(struct intake *intake, const struct cgroup_sighting *seen);
/* `latest` is the latest time that the sample can have, and `path` may be "". */
void intake_add_cgroup(struct intake *intake, const struct cgroup_sighting *seen, uint64_t latest,
                       const char *path);
/* Makes them all news again: for an exec that does not go through intake_pass_record. */
void intake_forget_cgroups(struct intake *intake);
