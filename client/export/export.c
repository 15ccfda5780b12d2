#include "client/export/export.h"

#include "client/export/clickhouse.h"
#include "client/report/call_tree.h"
#include "client/report/event_choice.h"
#include "lib/base/cleanup.h"

static const struct export_format formats[] = {
    {"perf", "perf.data, for perf script, report and sched", true, false, export_perf},
    {"pprof", "a gzipped profile, for pprof", true, true, export_pprof},
    {"trace-json", "Chrome trace events, for Perfetto", false, false, export_trace_json},
    {"folded", "a line for each stack, for flame graph tools", false, true, export_folded},
    {"clickhouse", "rows for the fleet schema", false, true, export_clickhouse},
};

const struct export_format *export_find_format(const char *name, struct error *error)
{
    CLEANUP(buffer_free) struct buffer choices = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (name && strcasecmp(name, formats[i].name) == 0)
            return &formats[i];
        buffer_printf(&choices, "%s%s (%s)", i == 0 ? "" : "; ", formats[i].name,
                      formats[i].summary);
    }
    const char *list = choices.failed ? "see --help" : (const char *)choices.data;
    if (name)
        error_set(error, ERROR_USAGE, "there is no format '%s', only %s", name, list);
    else
        error_set(error, ERROR_USAGE, "choose a --format: %s", list);
    return NULL;
}

static int visit_sample(void *context, const struct sample *sample, struct error *error)
{
    const struct thread_time_request *request = context;
    const struct time_part part = {
        .sample = sample, .waker_pid = NO_PID, .wall = sample->wall, .weight = sample->period};
    return request->visit(request->context, &part, error);
}

int export_read(const struct export_job *job, time_part_visitor *visit, void *context,
                struct error *error)
{
    struct thread_time_request request = {job->wall, false, READ_STACKS, visit, context};
    if (!export_is_of_waits(job)) {
        const struct consumer consumer = {READ_STACKS, &request, .sample = visit_sample};
        event_choice_samples(job->reader);
        return reader_read(job->reader, &consumer, error);
    }
    struct wait_evidence evidence;
    const int result = thread_time_read(job->reader, &request, &evidence, error);
    CLEANUP(buffer_free) struct buffer doubts = {0};
    if (result == 0)
        thread_time_describe_doubts(&evidence, &doubts);
    if (doubts.size > 0 && !doubts.failed)
        fputs((const char *)doubts.data, stderr);
    return result;
}

uint32_t export_hidden_depth(const struct time_part *part)
{
    return part->wait && part->sample->stack ? call_stack_scheduler_depth(part->sample->stack) : 0;
}

int export_require_one_boot(const struct origin **first, const struct sample *sample,
                            struct error *error)
{
    if (!*first)
        *first = sample->origin;
    if ((*first)->boot == sample->origin->boot)
        return 0;
    const bool is_one_host = (*first)->host == sample->origin->host;
    return error_set(error, -EINVAL,
                     "this format has one clock, but the recordings are of several hosts or boots "
                     "(%s and %s): export one at a time, as with --where %s=%s",
                     (*first)->host_name, sample->origin->host_name, is_one_host ? "boot" : "host",
                     is_one_host ? (*first)->stream->boot_id : (*first)->host_name);
}

void export_put_function(struct buffer *out, const struct function *function,
                         enum escape_style style)
{
    const char *name = function_title(function) ? function_title(function)
                       : function->dso          ? basename(function->dso)
                                                : "unknown";
    const bool needs_brackets = !function_title(function) && name[0] != '[';
    buffer_printf(out, "%s", needs_brackets ? "[" : "");
    escape_text(out, name, style);
    buffer_printf(out, "%s", needs_brackets ? "]" : "");
}
