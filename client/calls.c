/* perftape calls: each thread's flow of calls and returns, from uprobes or Intel PT. */
#include "client/calls/call_reader.h"
#include "client/calls/listing.h"
#include "client/calls/packets.h"
#include "client/calls/spool.h"
#include "client/calls/summary.h"
#include "client/cli/text.h"

struct calls_options {
    uint64_t depth;
    struct word_list functions;
    uint64_t min_duration;
    bool summary;
    bool branches;
    bool instructions;
    bool packets;
};

static const struct calls_options defaults = {.depth = UINT64_MAX};

static const struct command_option options[] = {
    {"depth", 0, OPTION_COUNT, offsetof(struct calls_options, depth), "N",
     "only the outermost N levels"},
    {"function", 0, OPTION_LIST, offsetof(struct calls_options, functions), "GLOB",
     "only these functions, and what they call"},
    {"min-duration", 0, OPTION_DURATION, offsetof(struct calls_options, min_duration), "TIME",
     "only calls that took at least this long"},
    {"summary", 0, OPTION_FLAG, offsetof(struct calls_options, summary), NULL,
     "count, total, self and percentiles for each function"},
    {"branches", 0, OPTION_FLAG, offsetof(struct calls_options, branches), NULL,
     "also every other branch taken (Intel PT)"},
    {"instructions", 0, OPTION_FLAG, offsetof(struct calls_options, instructions), NULL,
     "also every instruction (Intel PT)"},
    {"packets", 0, OPTION_FLAG, offsetof(struct calls_options, packets), NULL,
     "the trace's packets instead of the flow (Intel PT)"},
    {0},
};

static int check_options(const struct calls_options *given, struct error *error)
{
    if (given->summary + given->branches + given->instructions + given->packets > 1)
        return error_set(error, ERROR_USAGE,
                         "give only one of --summary, --branches, --instructions and --packets");
    if (given->min_duration > 0 && (given->branches || given->instructions || given->packets))
        return error_set(error, ERROR_USAGE, "--min-duration goes only with calls or --summary");
    if (given->depth == 0)
        return error_set(error, ERROR_USAGE, "--depth must be at least 1");
    return 0;
}

static int check_inputs(const struct reader *reader, const struct calls_options *given,
                        struct error *error)
{
    bool has_probes = false;
    bool has_traces = false;
    size_t count;
    struct origin *const *const origins = reader_origins(reader, &count);
    for (size_t i = 0; i < count; i++) {
        has_traces |= traced_is_origin(origins[i]);
        ARRAY_FOR_EACH(event, &origins[i]->stream->events)
            has_probes |= probed_is_event(event);
    }
    if (!has_traces && (given->branches || given->instructions || given->packets))
        return error_set(error, -ENODATA,
                         "branches, instructions and packets need a recording of intel_pt//u");
    if (!has_traces && !has_probes)
        return error_set(error, -ENODATA,
                         "no calls were recorded: use 'perftaped --calls BINARY:GLOB -- COMMAND', "
                         "or `calls` or `event = intel_pt//u` in a recorder");
    return 0;
}

static int add_sample(void *calls, const struct sample *sample, struct error *error)
{
    const int result = call_reader_sample(calls, sample, error);
    return MIN(result, 0);
}

static int read_flow(struct call_reader *calls, struct reader *reader,
                     const struct calls_options *given,
                     void (*consume)(void *context, const struct step *step), void *context,
                     struct error *error)
{
    const struct flow_options flow = {given->functions.items, given->functions.count,
                                      given->min_duration, consume, context};
    const struct consumer consumer = {.flags = READ_ORDERED_BY_BOOT | READ_UNFILTERED,
                                      .context = calls,
                                      .end_segment = call_reader_end_segment,
                                      .sample = add_sample};
    calls->detail = given->instructions ? DETAIL_INSTRUCTIONS
                    : given->branches   ? DETAIL_BRANCHES
                                        : DETAIL_CALLS;
    int result = call_reader_open(calls, reader, &flow, error);
    if (result == 0)
        result = reader_read(reader, &consumer, error);
    return result < 0 ? result : call_reader_finish(calls, error);
}

static int show_summary(const struct invocation *invocation, struct reader *reader,
                        struct error *error)
{
    const struct calls_options *given = invocation->options;
    CLEANUP(call_reader_release) struct call_reader calls = {0};
    CLEANUP(summary_release) struct summary summary = {.max_depth = given->depth};
    const int result = read_flow(&calls, reader, given, summary_add, &summary, error);
    return result < 0 ? result : summary_print(&summary, reader, invocation->json, error);
}

static int show_flow(const struct invocation *invocation, struct reader *reader,
                     struct json_writer *json, struct error *error)
{
    const struct calls_options *given = invocation->options;
    CLEANUP(call_reader_release) struct call_reader calls = {0};
    CLEANUP(spool_release) struct spool spool = {0};
    int result = read_flow(&calls, reader, given, spool_add, &spool, error);
    if (result < 0)
        return result;
    struct listing listing = {.max_depth = given->depth, .utc = invocation->utc, .json = json};
    result = spool_replay(&spool, listing_add, &listing);
    if (result < 0)
        return error_set_errno(error, result, "cannot sort the flow by thread, in " P_tmpdir);
    if (!listing.thread)
        text_warn("no calls match");
    reader_print_gaps(reader, json ? stderr : stdout);
    return 0;
}

static int print_packets(__attribute__((unused)) void *json,
                         __attribute__((unused)) const struct segment *segment, struct error *error)
{
#ifdef HAVE_LIBIPT
    return packets_print(segment, json, error);
#else
    return call_reader_refuse_traces(error);
#endif
}

static int run_calls(struct invocation *invocation, struct error *error)
{
    const struct calls_options *given = invocation->options;
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    int result = check_options(given, error);
    if (result == 0)
        result = reader_open(invocation, &reader, error);
    if (result == 0)
        result = check_inputs(reader, given, error);
    if (result < 0)
        return result;
    if (given->summary)
        return show_summary(invocation, reader, error);

    struct json_writer writer = {.out = stdout};
    struct json_writer *const json = invocation->json ? &writer : NULL;
    const struct consumer packets = {.context = json, .end_segment = print_packets};
    result = given->packets ? reader_read(reader, &packets, error)
                            : show_flow(invocation, reader, json, error);
    return json_writer_finish(&writer) < 0 && result == 0 ? error_no_memory(error) : result;
}

const struct command command_calls = {
    .name = "calls",
    .summary = "show each thread's calls and returns",
    .usage = "[FILE|DIRECTORY]...",
    .description = "Needs a recording of 'calls = BINARY:GLOB' or of 'event = intel_pt//u'.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct calls_options),
    .defaults = &defaults,
    .run = run_calls,
};
