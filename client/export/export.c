#include "client/export/export.h"

#include "client/export/clickhouse.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"

static const struct export_format formats[] = {
    {"perf", "perf.data, for perf script, report and sched", true, export_perf},
    {"pprof", "a gzipped profile, for pprof", true, export_pprof},
    {"trace-json", "Chrome trace events, for Perfetto", false, export_trace_json},
    {"folded", "a line for each stack, for flame graph tools", false, export_folded},
    {"clickhouse", "rows for the fleet schema", false, export_clickhouse},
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
