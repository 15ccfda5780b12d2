#include "lib/segment/intake.h"

#include <xxhash.h>

#include "lib/base/clock.h"
#include "lib/base/cursor.h"

/*
 * A thread's cgroup is told again after 2^N nanoseconds, since it may have left and come back while
 * it ran on other CPUs. Tracepoints hit far more threads in that time than clocks do.
 */
#define CGROUP_REPEAT_BITS 25
#define CGROUP_REPEAT_BITS_TRACED 30
#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

void intake_release(struct intake *intake)
{
    encoder_free(intake->encoder);
    map_free(&intake->cgroups_told);
    map_free(&intake->named_threads);
}

void intake_forget_cgroups(struct intake *intake)
{
    map_clear(&intake->cgroups_told);
    intake->last_told = 0;
}

int intake_finish_block(struct intake *intake)
{
    intake_forget_cgroups(intake);
    if (encoder_pending(intake->encoder) == 0)
        return 0;
    const int result = encoder_finish_block(intake->encoder, &intake->batch->samples);
    intake->batch->has_samples = result == 0;
    /* Without memory, a waker is only known by what its sample says. */
    for (size_t i = 0; result == 0 && i < intake->named_threads.capacity; i++) {
        const struct map_slot *slot = &intake->named_threads.slots[i];
        if (slot->value != MAP_MISSING)
            (void)ARRAY_PUSH(&intake->batch->samples.threads,
                             (struct thread_use){NO_PID, (int32_t)slot->key});
    }
    map_clear(&intake->named_threads);
    return result;
}

static void examine_stream(struct intake *intake)
{
    const struct stream *stream = encoder_stream(intake->encoder);
    intake->is_examined = true;
    intake->has_checkpoints = checkpoint_suits(stream);
    for (uint32_t i = 0; i < stream->events.count; i++) {
        if (wait_fields_find(&stream->events.items[i], &intake->wait_fields)) {
            intake->has_waits = true;
            intake->waits_event = i;
        }
    }
}

static uint64_t number_in(const struct stored_sample *sample, const struct field *field)
{
    return field->offset + field->size <= sample->payload.size
               ? load_integer(sample->payload.data + field->offset, field->size, HOST_IS_BIG_ENDIAN)
               : 0;
}

void intake_name_threads(struct intake *intake, const struct stored_sample *wait)
{
    const struct wait_fields *fields = &intake->wait_fields;
    const bool was_kept_off = number_in(wait, fields->runnable) >= MILLISECOND;
    const int32_t tids[] = {(int32_t)number_in(wait, fields->waker_tid),
                            (int32_t)number_in(wait, fields->holder_tid),
                            was_kept_off ? (int32_t)number_in(wait, fields->previous_tid) : 0};
    for (size_t i = 0; i < COUNT_OF(tids); i++)
        if (tids[i] > 0)
            map_put(&intake->named_threads, (uint64_t)tids[i], 0, 0);
}

void intake_begin_run(struct intake *intake, int32_t cpu, uint64_t sequence, uint64_t from)
{
    if (!intake->is_examined)
        examine_stream(intake);
    intake->next = (struct sample_place){cpu, sequence, .from = from, .until = TIME_NEVER};
    encoder_begin_run(intake->encoder, cpu, sequence, from);
}

void intake_follow_threads(struct intake *intake, const struct stored_sample *sample)
{
    struct batch *batch = intake->batch;
    if (!batch->thread_changes && !batch->lacks_thread_changes)
        batch->lacks_thread_changes =
            !(batch->thread_changes = checkpoint_new(encoder_stream(intake->encoder)));
    if (batch->thread_changes)
        checkpoint_add_sample(batch->thread_changes, &intake->next, sample);
    intake->next.sequence++;
}

/* A thread's place among those told, for its timed or its untimed samples on one CPU. */
static uint64_t key_of(int32_t tid, bool is_timed)
{
    return 2 * (uint64_t)tid + is_timed;
}

void intake_pass_record(struct intake *intake, const struct process_record *record, int32_t cpu)
{
    if (record->type == PROCESS_MMAP) {
        encoder_hint_mapping(intake->encoder, record->pid, record->mmap.start, record->mmap.size,
                             record->mmap.offset, XXH3_64bits(record->text, strlen(record->text)));
    } else if (record->type == PROCESS_FORK && record->pid != record->task.parent_pid) {
        encoder_hint_fork(intake->encoder, record->pid, record->task.parent_pid);
    } else if (record->type == PROCESS_COMM && record->comm.is_exec) {
        encoder_hint_exec(intake->encoder, record->pid);
        /* The new program's cgroup is not taken from the old one's. */
        map_remove(&intake->cgroups_told, key_of(record->tid, false), (uint32_t)cpu);
        map_remove(&intake->cgroups_told, key_of(record->tid, true), (uint32_t)cpu);
        intake->last_told = 0;
    }
}

bool intake_cgroup_is_news(struct intake *intake, const struct cgroup_sighting *seen)
{
    const uint64_t key = key_of(seen->tid, seen->is_timed);
    const uint64_t when =
        seen->time >> (seen->is_tracepoint ? CGROUP_REPEAT_BITS_TRACED : CGROUP_REPEAT_BITS);
    const uint64_t told =
        ((seen->id * HASH_FACTOR + when) * HASH_FACTOR + (key << 16) + (uint64_t)seen->cpu) *
        HASH_FACTOR;
    if (told == intake->last_told || seen->tid <= 0)
        return false;
    intake->last_told = told;
    return map_get(&intake->cgroups_told, key, (uint32_t)seen->cpu) != told >> 33;
}

void intake_add_cgroup(struct intake *intake, const struct cgroup_sighting *seen, uint64_t latest,
                       const char *path)
{
    const struct process_record record = {.type = PROCESS_IN_CGROUP,
                                          .time = MAX(seen->time, latest),
                                          .tid = seen->tid,
                                          .text = path,
                                          .cgroup = {seen->id, seen->time}};
    if (intake_add_record(intake, &record))
        map_put(&intake->cgroups_told, key_of(seen->tid, seen->is_timed), (uint32_t)seen->cpu,
                (uint32_t)(intake->last_told >> 33));
}
