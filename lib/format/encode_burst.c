/* This is the fast path for floods: what consecutive samples share is checked only once. */
#include "lib/format/encode_slot.h"

/* Adds samples for as long as they are plain and of the first one's thread. Returns how many. */
static size_t add_plain_samples(struct encoder *encoder, const struct bare_sample *samples,
                                size_t count)
{
    const int32_t tid = samples->tid;
    if (encoder->failed || !encoder->cpu || encoder->run.held || !is_running(encoder, tid))
        return 0;
    struct model_event *const *events = encoder->model.events;
    uint32_t *const counts = encoder->block.samples_by_event.items;
    /* Codes vary in size, so writing each at once would make it wait for the sample before. */
    uint32_t codes[ENCODER_MAX_BURST];
    uint32_t added = 0, values = 0;
    for (; added < count && samples[added].tid == tid; added++) {
        struct model_event *event = events[samples[added].event];
        if (!is_plain(event, samples[added].size))
            break;
        codes[added] = put_plain_sample(encoder, event, samples[added].payload, tid);
        if (codes[added] == MAP_MISSING) {
            encoder->failed = true;
            break;
        }
        counts[samples[added].event]++;
        values += event->layout->event->value_count;
        model_end_sample(&encoder->model, event);
    }
    code_put_indexes(&encoder->columns[COLUMN_CODES], codes, added);
    encoder->block.summary.samples += added;
    encoder->entry_count += added;
    encoder->value_count += values;
    encoder->run.follows_estimate |= added > 0;
    return added;
}

bool encoder_add_burst(struct encoder *encoder, const struct bare_sample *samples, size_t count)
{
    for (size_t done = 0; done < count; done++) {
        done += add_plain_samples(encoder, samples + done, count - done);
        if (done == count)
            break;
        const struct bare_sample *other = &samples[done];
        encoder_add_sample(
            encoder,
            &(struct stored_sample){.event = other->event,
                                    .pid = NO_PID,
                                    .tid = other->tid,
                                    .period = encoder->stream->events.items[other->event].period,
                                    .payload = {other->payload, other->size}});
    }
    return encoder->failed || encoder_is_full(encoder);
}
