/* perftape report: where the time, or any other event, went. */
#include "client/report/report.h"

#include "client/report/comparison.h"
#include "client/report/event_choice.h"
#include "lib/base/cleanup.h"

#define DEFAULT_TOP 20
#define TOP_UNSET UINT64_MAX

struct report_options {
    struct profile_options profile;
    struct base_options base;
    struct word_list sort;
    struct word_list formulas;
    const char *callers;
    const char *callees;
    uint64_t top;
    bool total;
};

struct job {
    struct report report;
    struct comparison comparison;
    const struct report_options *options;
};

static void release_job(struct job *job)
{
    struct report *report = &job->report;
    for (enum side side = SIDE_NOW; side < SIDES; side++) {
        free(report->sides[side].events);
        free(report->sides[side].gaps);
    }
    json_writer_finish(&report->base_gaps);
    row_counts_free(report->counts);
    rows_release(&report->rows);
    profile_release(&report->profile);
    comparison_release(&job->comparison);
}

static int observe(void *context, const struct observation *observation, struct error *error)
{
    struct report *report = &((struct job *)context)->report;
    uint32_t id;
    if (report->counts && report->rows.side == SIDE_NOW &&
        (rows_identify(&report->rows, observation, &id) < 0 ||
         row_counts_add(report->counts, id, observation->sample) < 0))
        return error_no_memory(error);
    return rows_add(&report->rows, observation, error);
}

static void see_sample(void *context, const struct sample *sample)
{
    comparison_see_sample(&((struct job *)context)->comparison, sample);
}

static int choose_columns(struct profile *profile, const struct report_options *options,
                          struct error *error)
{
    const bool has_waits = profile_options_read_waits(&options->profile);
    int result = 0;
    ARRAY_FOR_EACH(keys, &options->sort)
        if (result == 0)
            result = layout_parse(&profile->layout, *keys, profile->reader, has_waits, error);
    if (options->sort.count == 0)
        result = layout_parse(&profile->layout, has_waits ? "comm,state,waker,stack" : "symbol",
                              profile->reader, has_waits, error);
    if (result == 0 && options->sort.count == 0 && !has_waits && options->formulas.count == 0)
        result = layout_parse(&profile->layout_without_ip, "comm", profile->reader, false, error);
    profile->needs_stacks =
        options->callers || options->callees || layout_has(&profile->layout, COLUMN_SYMBOL) ||
        layout_has(&profile->layout, COLUMN_DSO) || layout_has(&profile->layout, COLUMN_STACK);
    return result < 0 ? error_prefix(error, result, "--sort") : 0;
}

static int keep_side(struct job *job, struct report_side *side)
{
    const struct profile *profile = &job->report.profile;
    const struct coverage *coverage = reader_coverage(profile->reader);
    size_t count, size;
    struct event *const *events = reader_events(profile->reader, &count);
    *side = (struct report_side){calloc(count + 1, sizeof *side->events),
                                 coverage->wall_from,
                                 coverage->wall_until,
                                 coverage->hosts,
                                 profile->evidence,
                                 NULL,
                                 coverage->has_made_up_times};
    FILE *gaps = side->events ? open_memstream(&side->gaps, &size) : NULL;
    if (!gaps)
        return -ENOMEM;
    reader_print_gaps(profile->reader, gaps);
    for (size_t i = 0; i < count; i++)
        side->events[i] = (struct event_side){
            profile->totals[i], comparison_recorded(&job->comparison, profile->reader, events[i])};
    return fclose(gaps) == 0 && side->gaps ? 0 : -ENOMEM;
}

static int read_side(struct job *job, enum side side, struct error *error)
{
    struct report *report = &job->report;
    report->rows.side = side;
    report->hides_waits = event_choice_samples(report->profile.reader);
    int result;
    if ((result = profile_read(&report->profile, error)) < 0 ||
        (result = rows_fold(&report->rows, error)) < 0)
        return result;
    return keep_side(job, &report->sides[side]) < 0 ? error_no_memory(error) : 0;
}

static int read_compared_side(struct job *job, enum side side, struct error *error)
{
    struct comparison *comparison = &job->comparison;
    struct reader *reader = job->report.profile.reader;
    job->report.profile.see_sample = see_sample;
    int result =
        comparison_begin_side(comparison, reader, &job->options->base, side == SIDE_BASE, error);
    if (result == 0)
        result = read_side(job, side, error);
    if (result == 0)
        result = comparison_check_side(reader, error);
    if (result < 0)
        return side == SIDE_BASE ? error_prefix(error, result, "the base") : result;
    if (side == SIDE_NOW)
        return 0;
    job->report.base_gaps.depth = 1;
    reader_put_gaps(reader, &job->report.base_gaps);
    if (job->report.rows.all.count == 0)
        return error_set(error, -ENOENT, BASE_IS_EMPTY);
    return 0;
}

static int check_focus(const struct rows *rows, struct error *error)
{
    for (enum section section = SECTION_CALLERS; section < SECTIONS; section++) {
        bool is_found = !rows->focus[section];
        ARRAY_FOR_EACH(row, &rows->all)
            is_found |= row->section == section;
        if (!is_found)
            return error_set(error, -ENOENT,
                             "no sample is in a function '%s'; a glob such as '*%s*' may find it",
                             rows->focus[section], rows->focus[section]);
    }
    return 0;
}

static int read_report(struct job *job, struct error *error)
{
    struct report *report = &job->report;
    int result = choose_columns(&report->profile, job->options, error);
    if (result == 0 && !report_is_of_waits(report))
        result =
            row_counts_new(report->profile.reader, &job->options->formulas, &report->counts, error);
    if (result == 0 && report->is_comparison)
        result = read_compared_side(job, SIDE_BASE, error);
    if (result == 0)
        result = (report->is_comparison ? read_compared_side : read_side)(job, SIDE_NOW, error);
    return result < 0 ? result : check_focus(&report->rows, error);
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct report_options *options = invocation->options;
    if (profile_options_read_waits(&options->profile) && options->formulas.count > 0)
        return error_set(error, ERROR_USAGE,
                         "-f is for samples, and --off-cpu and --wall show waits");
    CLEANUP(release_job) struct job job = {.options = options};
    struct report *report = &job.report;
    const uint64_t top = options->top != TOP_UNSET ? options->top
                         : invocation->json        ? 0
                                                   : DEFAULT_TOP;
    *report = (struct report){
        .profile = {.options = options->profile, .observe = observe, .context = &job},
        .rows = {.profile = &report->profile,
                 .focus = {NULL, options->callers, options->callees},
                 .joins_by_name = base_is_given(&options->base)},
        .is_comparison = base_is_given(&options->base),
        .by_total = options->total,
        .utc = invocation->utc,
        .top = top ? (size_t)MIN(top, SIZE_MAX) : SIZE_MAX};
    int result = report->is_comparison ? comparison_plan(&job.comparison, &invocation->selection,
                                                         &options->base, error)
                                       : 0;
    if (result < 0 || (result = profile_open(&report->profile, invocation, error)) < 0 ||
        (result = read_report(&job, error)) < 0)
        return result;
    report_rank(report);
    result = invocation->json ? report_print_json(report) : report_print_text(report);
    return result < 0 ? error_no_memory(error) : 0;
}

#define AT(member) offsetof(struct report_options, member)

static const struct command_option options[] = {
    {"sort", 0, OPTION_LIST, AT(sort), "KEYS", "a row for each of these: unit,comm,symbol"},
    {"top", 'n', OPTION_COUNT, AT(top), "N", "this many rows, or 0 for all (20; all in JSON)"},
    {"total", 0, OPTION_FLAG, AT(total), NULL, "rank functions with all that they call"},
    {"callers", 0, OPTION_TEXT, AT(callers), "FUNCTION", "show who calls this function"},
    {"callees", 0, OPTION_TEXT, AT(callees), "FUNCTION", "show what this function calls"},
    PROFILE_OPTIONS(AT(profile)),
    {"formulas", 'f', OPTION_LIST, AT(formulas), "[FILE:]SET", "add these formulas to each row"},
    BASE_OPTIONS(AT(base)),
    {0},
};

const struct command command_report = {
    .name = "report",
    .summary = "show where the time went, or what changed",
    .usage = "[FILE|DIRECTORY]...",
    .description =
        "Keys are host, unit, container, pod, cgroup, exe, build-id, comm, pid, tid, cpu,\n"
        "dso, symbol, runtime, stack, arch, kernel, boot, label.NAME and a tracepoint's\n"
        "fields; with --off-cpu or --wall also state and waker.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct report_options),
    .defaults = &(const struct report_options){.top = TOP_UNSET},
    .run = run,
};
