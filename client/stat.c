#include "client/cli/text.h"
#include "client/read/sample_key.h"
#include "client/stat/printout.h"
#include "lib/base/clock.h"
#include "lib/sched/waits.h"

/* For the daemon's reading at the end of an interval to be taken, and for clocks that differ. */
#define FOLLOW_DELAY (100 * MILLISECOND)

struct stat_options {
    struct word_list formulas;
    uint64_t interval;
    bool per_cpu;
    bool per_cgroup;
    bool per_disk;
    bool merges_hosts;
    bool idle;
    bool csv;
    bool follows;
};

#define INTERVAL_UNSET UINT64_MAX

static const struct command_option options[] = {
    {"formulas", 'f', OPTION_LIST, offsetof(struct stat_options, formulas), "[FILE:]SET",
     "compute this set of formulas (default: those recorded)"},
    {"interval", 'I', OPTION_DURATION, offsetof(struct stat_options, interval), "TIME",
     "print a series, and not totals"},
    {"per-cpu", 0, OPTION_FLAG, offsetof(struct stat_options, per_cpu), NULL, "keep CPUs apart"},
    {"per-cgroup", 0, OPTION_FLAG, offsetof(struct stat_options, per_cgroup), NULL,
     "show the context of each cgroup"},
    {"per-disk", 0, OPTION_FLAG, offsetof(struct stat_options, per_disk), NULL,
     "show the context of each disk"},
    {"merge-hosts", 0, OPTION_FLAG, offsetof(struct stat_options, merges_hosts), NULL,
     "add hosts together"},
    {"idle", 0, OPTION_FLAG, offsetof(struct stat_options, idle), NULL,
     "count the samples of idle CPUs in a clock"},
    {"csv", 0, OPTION_FLAG, offsetof(struct stat_options, csv), NULL, "print a value a line"},
    {"follow", 0, OPTION_FLAG, offsetof(struct stat_options, follows), NULL,
     "print each interval as it ends, from a daemon"},
    {0},
};

struct stat_run {
    struct invocation *invocation;
    struct series_options series;
    struct printout output;
    struct dictionary recorders; /* that had something to show */
    bool warns_of_counters;
    struct word_list followed; /* their names */
};

static int note_recorders(struct stat_run *run, const struct series *series)
{
    size_t count;
    const struct event *const *columns = series_columns(series, &count);
    for (size_t i = 0; i < count; i++) {
        const size_t known = run->recorders.entries.count;
        const char *name = dictionary_intern(&run->recorders, columns[i]->recorder);
        if (!name || (run->recorders.entries.count > known && !ARRAY_PUSH(&run->followed, name)))
            return -ENOMEM;
    }
    return 0;
}

static void warn_of_counters(struct stat_run *run, const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count && run->warns_of_counters; i++) {
        const uint32_t flags = events[i]->description->flags;
        if (!events[i]->is_selected || !(flags & EVENT_IS_COUNTER) || flags & EVENT_IS_CONTEXT)
            continue;
        text_warn("counters cannot be split by process, so only samples and context are counted");
        run->warns_of_counters = false;
    }
}

/* A wait would count whole at its end, among all the idle threads': --off-cpu does better. */
static void leave_out_waits(const struct reader *reader)
{
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    for (size_t i = 0; i < count && count > 1 && reader_selection(reader)->events.count == 0; i++)
        events[i]->is_selected &= !event_is_waits(events[i]->description);
}

static int print_window(struct stat_run *run, bool is_whole, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    CLEANUP(series_free_pointer) struct series *series = NULL;
    int result = reader_open(run->invocation, &reader, error);
    if (result < 0)
        return result;
    leave_out_waits(reader);
    result = series_new(reader, &run->series, &series, error);
    if (result == 0)
        result = series_read(series, error);
    if (result == 0 && run->series.interval && reader_coverage(reader)->has_made_up_times)
        result = error_set(error, -ENODATA,
                           "no timestamps were recorded, so there are no intervals; record with "
                           "'perf record -T'");
    if (result < 0)
        return result;

    warn_of_counters(run, reader);
    struct printout *output = &run->output;
    const bool is_document = is_whole && output->style == PRINTOUT_JSON;
    if (is_document) {
        json_begin_object(&output->json, NULL);
        json_begin_array(&output->json, "rows");
    }
    if (printout_rows(output, reader, series) < 0 || note_recorders(run, series) < 0)
        return error_no_memory(error);
    if (is_document) {
        json_end_array(&output->json);
        reader_put_gaps(reader, &output->json);
        json_end_object(&output->json);
    } else {
        reader_print_gaps(reader, is_whole && output->style != PRINTOUT_CSV ? stdout : stderr);
    }
    size_t columns;
    series_columns(series, &columns);
    if (output->rows == 0 && columns == 0)
        return error_set(error, -ENODATA, "no counter or event is selected; 'info' lists them");
    if (is_whole && output->rows == 0)
        return error_set(error, -ENODATA,
                         "nothing that is selected was counted; a reading belongs "
                         "to the window that holds its middle, so try a wider one");
    return 0;
}

static void sleep_until_wall(uint64_t wall)
{
    const struct timespec until = clock_timespec(wall);
    while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

/* Once it has begun, it outlasts a daemon's restart. */
static int follow(struct stat_run *run, struct error *error)
{
    struct selection *selection = &run->invocation->selection;
    const uint64_t interval = run->series.interval;
    const uint64_t end =
        selection->until.is_set ? (uint64_t)MAX(selection->until.wall, 0) : TIME_NEVER;
    uint64_t from = selection->since.is_set ? (uint64_t)MAX(selection->since.wall, 0)
                                            : clock_read(CLOCK_REALTIME) / interval * interval;
    if (from >= end)
        return error_set(error, ERROR_USAGE, "--until has passed, so there is nothing to follow");
    bool was_failing = false;
    for (bool is_first = true; from < end && !ferror(stdout); is_first = false) {
        const uint64_t ended = (clock_read(CLOCK_REALTIME) - FOLLOW_DELAY) / interval;
        const uint64_t until = MIN(MAX(ended, from / interval + 1) * interval, end);
        sleep_until_wall(until + FOLLOW_DELAY);
        selection->since = (struct time_option){.is_set = true, .wall = (int64_t)from};
        selection->until = (struct time_option){.is_set = true, .wall = (int64_t)until};
        const int result = print_window(run, false, error);
        if (result < 0 && (is_first || result == -ENOMEM))
            return result;
        if (result < 0 && !was_failing)
            text_warn("%s", error->message);
        was_failing = result < 0;
        run->invocation->is_incomplete |= was_failing;
        run->series.plan.is_quiet = true;
        if (json_writer_finish(&run->output.json) < 0)
            return error_no_memory(error);
        fflush(stdout);
        /* A fetch ends a segment, so leave alone the recorders that have nothing to show. */
        if (run->followed.count > 0)
            selection->recorders = run->followed;
        from = until;
    }
    return 0;
}

static int check_usage(const struct invocation *invocation, struct error *error)
{
    const struct stat_options *given = invocation->options;
    if (given->csv && invocation->json)
        return error_set(error, ERROR_USAGE, "choose one of --csv and --json");
    if (given->interval != INTERVAL_UNSET &&
        (given->interval < SERIES_MIN_INTERVAL || given->interval > 366 * DAY))
        return error_set(error, ERROR_USAGE, "--interval must be from 1ms to 366d");
    if (given->per_cpu + given->per_cgroup + given->per_disk > 1)
        return error_set(error, ERROR_USAGE,
                         "choose one of --per-cpu, --per-cgroup and --per-disk");
    if (given->follows && invocation->arguments.count > 0)
        return error_set(error, ERROR_USAGE, "--follow asks a daemon, so it takes no files");
    return 0;
}

/* How finely the selection divides a host. Counters can be selected only as finely as they count.
 */
enum grain {
    GRAIN_HOST,
    GRAIN_CGROUP,
    GRAIN_TASK,
};

static enum grain grain_of(const struct selection *selection)
{
    enum grain grain = selection->units.count ? GRAIN_CGROUP : GRAIN_HOST;
    ARRAY_FOR_EACH(condition, &selection->where) {
        struct sample_key key;
        const size_t length = strcspn(*condition, "!=");
        if (sample_key_parse(*condition, length, NULL, 0, false, &key, NULL) < 0 ||
            !(sample_key_is_of_origin(&key) || sample_key_is_of_cgroup(&key)))
            return GRAIN_TASK;
        if (sample_key_is_of_cgroup(&key))
            grain = GRAIN_CGROUP;
    }
    return selection->pids.count || selection->comms.count ? GRAIN_TASK : grain;
}

/* A table has room only for the counters that say most. */
static counter_mask shown_context(enum series_subjects subjects, bool is_table)
{
    const counter_mask of_disks = COUNTER_BIT(CONTEXT_DISK_BUSY) |
                                  COUNTER_BIT(CONTEXT_DISK_REQUESTS) |
                                  COUNTER_BIT(CONTEXT_DISK_WAIT);
    const counter_mask chief =
        COUNTER_BIT(CONTEXT_PRESSURE_CPU) | COUNTER_BIT(CONTEXT_PRESSURE_MEMORY) |
        COUNTER_BIT(CONTEXT_PRESSURE_IO) | COUNTER_BIT(CONTEXT_CPU_USED) |
        COUNTER_BIT(CONTEXT_CPU_THROTTLED) | COUNTER_BIT(CONTEXT_MEMORY_USED) |
        COUNTER_BIT(CONTEXT_MEMORY_MAJOR_FAULTS);
    if (subjects == SUBJECTS_DISKS)
        return of_disks;
    if (!is_table)
        return ~(COUNTER_BIT(CONTEXT_ROUNDS) | of_disks) | COUNTER_BIT(CONTEXT_DISK_BUSY);
    return subjects == SUBJECTS_CGROUPS
               ? chief
               : chief | COUNTER_BIT(CONTEXT_CPU_STOLEN) | COUNTER_BIT(CONTEXT_DISK_BUSY);
}

static void choose_context(struct stat_run *run, enum grain grain)
{
    const struct stat_options *given = run->invocation->options;
    const struct selection *selection = &run->invocation->selection;
    struct series_options *series = &run->series;
    const bool is_table = run->output.style == PRINTOUT_TABLE;
    const bool is_per_subject = given->per_cgroup || given->per_disk;
    series->plan.takes_context = grain != GRAIN_TASK && !given->per_cpu && !selection->cpus.count;
    series->subjects = !series->plan.takes_context                  ? SUBJECTS_HOST
                       : given->per_disk                            ? SUBJECTS_DISKS
                       : given->per_cgroup || grain == GRAIN_CGROUP ? SUBJECTS_CGROUPS
                                                                    : SUBJECTS_HOST;
    series->hidden_context =
        selection->events.count ? 0 : ~shown_context(series->subjects, is_table);
    series->shows_samples_beside_context = !is_table && !is_per_subject;
    if (is_per_subject)
        series->plan.measures = 0;
}

static int run_stat(struct invocation *invocation, struct error *error)
{
    int result = check_usage(invocation, error);
    if (result < 0)
        return result;
    const struct stat_options *given = invocation->options;
    const struct selection selection = invocation->selection;
    const enum grain grain = grain_of(&selection);
    const uint64_t default_interval = given->follows ? SECOND : 0;
    struct stat_run run = {
        .invocation = invocation,
        .series = {.plan = {.choices = &given->formulas,
                            .takes_recorded = true,
                            .measures = MEASURE_SAMPLED | (grain == GRAIN_HOST ? MEASURE_READ : 0)},
                   .interval =
                       given->interval == INTERVAL_UNSET ? default_interval : given->interval,
                   .per_cpu = given->per_cpu,
                   .counts_idle = given->idle,
                   .merges_hosts = given->merges_hosts,
                   .shows_all_events = selection.events.count > 0},
        .output = {.utc = invocation->utc, .options = &run.series, .json = {.out = stdout}},
    };
    if (invocation->json || given->csv)
        run.output.style = given->csv ? PRINTOUT_CSV : PRINTOUT_JSON;
    else
        run.output.style =
            run.series.interval || given->per_cpu || given->per_cgroup || given->per_disk
                ? PRINTOUT_TABLE
                : PRINTOUT_TOTALS;
    choose_context(&run, grain);
    run.warns_of_counters = grain == GRAIN_CGROUP;
    if (grain == GRAIN_TASK)
        text_warn("counters cannot be split by process, so only samples are counted");

    result = given->follows ? follow(&run, error) : print_window(&run, true, error);
    invocation->selection = selection;
    ARRAY_FREE(&run.followed);
    dictionary_free(&run.recorders);
    return printout_finish(&run.output) < 0 && result == 0 ? error_no_memory(error) : result;
}

const struct command command_stat = {
    .name = "stat",
    .summary = "show counters and formulas, in all or over time",
    .usage = "[FILE|DIRECTORY]...",
    .description =
        "Context is shown for the host, or with --unit or --where cgroup= for cgroups.\n"
        "Without counters, or with --event, sampled events are shown too, as the sum of\n"
        "their periods. Built-in sets: cpi, branch, cache, cpu, faults and switches.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct stat_options),
    .defaults = &(const struct stat_options){.interval = INTERVAL_UNSET},
    .run = run_stat,
};
