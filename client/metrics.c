#include "client/cli/output.h"
#include "client/control/daemons.h"
#include "client/fleet/prometheus.h"
#include "lib/base/cleanup.h"

struct metrics_options {
    const char *output;
};

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct metrics_options, output), "FILE",
     "replace this file in one step, for a textfile collector"},
    {0},
};

static int write_text(const char *name, const struct buffer *text, struct error *error)
{
    CLEANUP(output_release) struct output output = {0};
    const int result = output_open(&output, name, OUTPUT_PUBLIC, error);
    if (result < 0)
        return result;
    fwrite(text->data, 1, text->size, output.file);
    return output_commit(&output, error);
}

static int run_metrics(struct invocation *invocation, struct error *error)
{
    const struct metrics_options *given = invocation->options;
    if (invocation->json)
        return error_set(error, ERROR_USAGE, "metrics are Prometheus text; use 'status --json'");
    json_t *statuses = NULL;
    const int asked = daemons_status(invocation, &statuses, error);
    if (asked == ERROR_USAGE || asked == -ENOMEM)
        return asked;

    CLEANUP(buffer_free) struct buffer text = {0};
    const bool names_daemons =
        invocation->sockets.count + invocation->hosts.count > 1 || invocation->host_files.count > 0;
    prometheus_write(&text, statuses, names_daemons);
    json_decref(statuses);
    if (text.failed)
        return error_no_memory(error);
    const int result = write_text(given->output ? given->output : "-", &text, error);
    return result < 0 ? result : asked;
}

const struct command command_metrics = {
    .name = "metrics",
    .summary = "print the daemon's health and formulas for Prometheus",
    .description = "If no daemon answers, it gives 'perftape_up 0', and fails.",
    .options = options,
    .options_size = sizeof(struct metrics_options),
    .run = run_metrics,
};
