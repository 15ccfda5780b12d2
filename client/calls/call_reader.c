#include "client/calls/call_reader.h"

int call_reader_open(struct call_reader *calls, const struct reader *reader,
                     const struct flow_options *options, struct error *error)
{
    calls->flow = flow_new(options);
    calls->probed = (struct probed){.flow = calls->flow, .reader = reader};
    return calls->flow ? 0 : error_no_memory(error);
}

void call_reader_release(struct call_reader *calls)
{
    probed_release(&calls->probed);
    flow_free(calls->flow);
}

int call_reader_sample(void *context, const struct sample *sample, struct error *error)
{
    struct call_reader *calls = context;
    const int result = probed_add_sample(&calls->probed, sample);
    return result < 0 ? error_no_memory(error) : result;
}

int call_reader_end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct call_reader *calls = context;
    if (probed_add_segment(&calls->probed, segment) < 0)
        return error_no_memory(error);
    if (!traced_is_origin(segment->origin))
        return 0;
#ifdef HAVE_LIBIPT
    return traced_add_segment(calls->flow, calls->probed.reader, segment, calls->detail, error);
#else
    return call_reader_refuse_traces(error);
#endif
}

int call_reader_finish(struct call_reader *calls, struct error *error)
{
    return flow_finish(calls->flow) < 0 ? error_no_memory(error) : 0;
}

int call_reader_refuse_traces(struct error *error)
{
    return error_set(error, -ENOTSUP,
                     "this perftape was built without libipt, so it cannot decode Intel PT: use "
                     "an x86-64 build");
}
