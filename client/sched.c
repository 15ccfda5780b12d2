#include "client/sched/timeline.h"
#include "client/sched/totals.h"
#include "lib/base/cleanup.h"

struct sched_options {
    bool timeline;
    const char *sort;
};

static int run_sched(struct invocation *invocation, struct error *error)
{
    const struct sched_options *options = invocation->options;
    totals_order *order = totals_find_order(options->sort);
    if (!order)
        return error_set(error, ERROR_USAGE, "cannot sort by '%s': choose " TOTALS_SORT_KEYS,
                         options->sort);
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    int result = reader_open(invocation, &reader, error);
    if (result < 0)
        return result;
    if (options->timeline)
        return timeline_print(reader, invocation, error);

    CLEANUP(totals_release) struct totals totals = {0};
    CLEANUP(threads_free_pointer) struct threads *threads = NULL;
    const struct thread_visitor visitor = {&totals, .slice = totals_add};
    if ((result = threads_new(reader, NEEDS_SYSTEM_SCOPE, 0, visitor, &threads, error)) < 0 ||
        (result = threads_read(threads, error)) < 0 || (result = threads_check(threads, error)) < 0)
        return result;
    totals_sort(&totals, order);
    result = invocation->json ? totals_print_json(&totals, threads, reader)
                              : totals_print(&totals, threads, reader, invocation->utc);
    return result < 0 ? error_no_memory(error) : 0;
}

static const struct command_option options[] = {
    {"timeline", 0, OPTION_FLAG, offsetof(struct sched_options, timeline), NULL,
     "list every slice of CPU time instead"},
    {"sort", 0, OPTION_TEXT, offsetof(struct sched_options, sort), "KEY",
     TOTALS_SORT_KEYS " (run)"},
    {0},
};

const struct command command_sched = {
    .name = "sched",
    .summary = "show how long each task ran, slept and waited for a CPU",
    .usage = "[FILE|DIRECTORY]...",
    .description = "It needs sched:sched_switch, and sched:sched_waking or sched:sched_wakeup, of\n"
                   "the whole system. With time=1 on them the answers are exact.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct sched_options),
    .defaults = &(const struct sched_options){.sort = "run"},
    .run = run_sched,
};
