#include "client/calls/identify.h"

#include "client/read/segment_state.h"

struct flow_thread *identify_thread(struct flow *flow, const struct sample *sample, bool is_traced)
{
    const struct thread_note *const life =
        segment_thread(sample->segment, sample->tid, sample->time);
    const bool is_fresh = life && life->from <= sample->time &&
                          (life->began_by == LIFE_FORK || life->began_by == LIFE_EXEC);
    const struct thread_identity identity = {
        .origin = sample->origin->index,
        .is_traced = is_traced,
        .pid = sample->pid,
        .tid = sample->tid,
        .born = is_fresh ? life->from : 0,
        .comm = sample->comm,
        .host = sample->origin->host_name,
        .recorder = sample->event->recorder,
    };
    return flow_thread(flow, &identity);
}
