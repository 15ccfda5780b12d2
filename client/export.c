#include "client/export/export.h"

#include "client/cli/output.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"

struct export_options {
    const char *format;
    const char *output;
    const char *table;
    const char *weight;
    bool off_cpu;
    bool wall;
};

static int check_options(const struct invocation *invocation, const struct export_format *format,
                         struct error *error)
{
    const struct export_options *options = invocation->options;
    if (options->table && strcmp(format->name, "clickhouse") != 0)
        return error_set(error, ERROR_USAGE, "--table goes only with --format clickhouse");
    if (options->off_cpu && options->wall)
        return error_set(error, ERROR_USAGE, OFF_CPU_OR_WALL);
    if ((options->off_cpu || options->wall) && !format->takes_waits)
        return error_set(error, ERROR_USAGE,
                         "--off-cpu and --wall go with pprof, folded and clickhouse");
    if (options->weight && format->write != export_folded)
        return error_set(error, ERROR_USAGE, "--weight goes only with --format folded");
    if (options->weight && strcmp(options->weight, "samples") != 0 &&
        strcmp(options->weight, "period") != 0)
        return error_set(error, ERROR_USAGE, "--weight is samples or period, not '%s'",
                         options->weight);
    return 0;
}

static int run_export(struct invocation *invocation, struct error *error)
{
    const struct export_options *options = invocation->options;
    const struct export_format *format = export_find_format(options->format, error);
    int result = format ? check_options(invocation, format, error) : ERROR_USAGE;
    CLEANUP(output_release) struct output output = {0};
    if (result < 0 || (result = output_open(&output, options->output, OUTPUT_PRIVATE, error)) < 0)
        return result;
    if (format->is_binary && isatty(fileno(output.file)))
        return error_set(error, ERROR_USAGE, "the %s format is binary: name a file with -o",
                         format->name);
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    invocation->reads_waits = options->off_cpu || options->wall;
    if ((result = reader_open(invocation, &reader, error)) < 0)
        return result;
    const struct export_job job = {.reader = reader,
                                   .out = output.file,
                                   .off_cpu = options->off_cpu,
                                   .wall = options->wall,
                                   .by_period = options->weight
                                                    ? strcmp(options->weight, "period") == 0
                                                    : invocation->reads_waits,
                                   .table = options->table};
    if ((result = format->write(&job, error)) < 0)
        return result;
    reader_print_gaps(reader, stderr);
    return output_commit(&output, error);
}

static const struct command_option options[] = {
    {"format", 'f', OPTION_TEXT, offsetof(struct export_options, format), "FORMAT",
     "perf, pprof, trace-json, folded or clickhouse"},
    {"output", 'o', OPTION_TEXT, offsetof(struct export_options, output), "FILE",
     "where to write it (standard output)"},
    {"weight", 0, OPTION_TEXT, offsetof(struct export_options, weight), "WHAT",
     "for folded: count samples (the default) or period"},
    {"table", 0, OPTION_TEXT, offsetof(struct export_options, table), "TABLE",
     "for clickhouse: samples (default), counters, gaps or waits"},
    {"off-cpu", 0, OPTION_FLAG, offsetof(struct export_options, off_cpu), NULL,
     "write the time that threads were not running"},
    {"wall", 0, OPTION_FLAG, offsetof(struct export_options, wall), NULL,
     "write threads' time on and off the CPU together"},
    {0},
};

const struct command command_export = {
    .name = "export",
    .summary = "write recordings in another tool's format",
    .usage = "--format FORMAT -o FILE [FILE|DIRECTORY]...",
    .description =
        "Untimed samples get their estimated times, so other tools order them correctly.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct export_options),
    .defaults = &(const struct export_options){.output = "-"},
    .run = run_export,
};
