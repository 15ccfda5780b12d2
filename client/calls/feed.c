#include "client/calls/feed.h"

int call_feed_open(struct call_feed *feed, const struct reader *reader,
                   const struct flow_options *options, struct error *error)
{
    feed->flow = flow_new(options);
    feed->probed = (struct probed){.flow = feed->flow, .reader = reader};
    return feed->flow ? 0 : error_no_memory(error);
}

void call_feed_release(struct call_feed *feed)
{
    probed_release(&feed->probed);
    flow_free(feed->flow);
}

int call_feed_sample(void *context, const struct sample *sample, struct error *error)
{
    struct call_feed *feed = context;
    const int result = probed_add_sample(&feed->probed, sample);
    return result < 0 ? error_no_memory(error) : result;
}

int call_feed_end_segment(void *context, const struct segment *segment, struct error *error)
{
    struct call_feed *feed = context;
    if (probed_add_segment(&feed->probed, segment) < 0)
        return error_no_memory(error);
    if (!traced_is_source(segment->source))
        return 0;
#ifdef HAVE_LIBIPT
    return traced_add_segment(feed->flow, feed->probed.reader, segment, feed->detail, error);
#else
    return call_feed_refuse_traces(error);
#endif
}

int call_feed_finish(struct call_feed *feed, struct error *error)
{
    return flow_finish(feed->flow) < 0 ? error_no_memory(error) : 0;
}

int call_feed_refuse_traces(struct error *error)
{
    return error_set(error, -ENOTSUP,
                     "this perftape was built without libipt, so it cannot decode Intel PT: use "
                     "an x86-64 build");
}
