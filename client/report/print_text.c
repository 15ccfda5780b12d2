#include "client/read/names.h"
#include "client/report/text_table.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

static void print_window(const struct report *report, enum side which)
{
    const struct report_side *side = &report->sides[which];
    const char *title = !report->is_comparison ? "" : which == SIDE_BASE ? "Base: " : "Now:  ";
    if (side->hosts == 0)
        printf("%snothing was recorded\n", title);
    else if (side->has_made_up_times)
        puts("No timestamps were recorded, so there are no rates. 'perf record -T' keeps them.");
    else
        printf("%s%s to %s, %s host%s\n", title, text_time(side->since, 3, report->utc).text,
               text_time(side->until, 3, report->utc).text, quantity_count(side->hosts).text,
               side->hosts == 1 ? "" : "s");
    fputs(side->gaps, stdout);
}

static void print_thread_time(const struct report *report, const struct event_totals *totals)
{
    printf("%s", quantity_duration(totals->weight).text);
    if (report->profile.options.wall)
        printf(", of which %s running and %s",
               quantity_duration(totals->weight - totals->waited).text,
               quantity_duration(totals->waited).text);
    printf(" in %s waits", wait_count_text(totals->waits).text);
}

static void print_totals(const struct report *report, const struct event *event, enum side side)
{
    const struct event_side *found = &report->sides[side].events[event->index];
    const struct event_totals *totals = &found->totals;
    const double rate = report_rate(report, event, side, totals->weight);
    const bool has_rate = !report->sides[side].has_made_up_times;
    const char *each = report->sides[side].hosts > 1 ? " a host" : "";
    const struct profile_options *options = &report->profile.options;
    text_print(stdout, "%s%s: ",
               options->wall      ? "Wall time"
               : options->off_cpu ? "Off CPU"
                                  : event->label,
               !report->is_comparison ? ""
               : side == SIDE_BASE    ? ", base"
                                      : ", now");
    if (report_is_of_waits(report))
        print_thread_time(report, totals);
    if (report_is_of_waits(report))
        printf(", %.2f threads%s", rate, each);
    else if (event_is_waits(event->description))
        printf("%s", quantity_duration(totals->weight).text);
    else if (!has_rate && event_is_clock(event->description))
        printf("%.3f CPU-seconds", (double)totals->weight / (double)SECOND);
    else if (!has_rate)
        printf("%s events", quantity_count(totals->weight).text);
    else if (event_is_clock(event->description))
        printf("%.3f CPU-seconds, %.3f cores%s", (double)totals->weight / (double)SECOND, rate,
               each);
    else
        printf("%s events, %.1f a second%s", quantity_count(totals->weight).text, rate, each);
    if (has_rate)
        printf(" over %s recorded", quantity_duration(found->recorded).text);
    if (!report_is_of_waits(report))
        printf("; %s samples", quantity_count(totals->samples).text);
    if (totals->idle)
        printf(", and %s idle", quantity_count(totals->idle).text);
    putchar('\n');
}

static void print_unnamed(const struct profile *profile, const struct naming *naming)
{
    const double share = percent_of(naming->unnamed, naming->frames);
    printf("  Unnamed frames: %.1f%%", share);
    if (share < ADVICE_MIN_SHARE) {
        puts(".");
        return;
    }
    const struct function *worst = naming->worst;
    const enum unnamed_cause cause = map_get(&profile->tree.unnamed_causes, worst->index, 0);
    text_print(stdout, ", most in %s. %s\n",
               worst->in_kernel ? "the kernel"
               : worst->dso     ? names_short_path(worst->dso)
                                : "no known file",
               advice_on_names(profile->reader, cause));
}

static void print_flaws(const struct report *report, const struct event *event)
{
    const struct event_totals *totals = &report->sides[SIDE_NOW].events[event->index].totals;
    const double truncated = percent_of(totals->truncated, totals->stacks);
    if (totals->stacks)
        printf("  Truncated stacks: %.1f%%.%s%s\n", truncated,
               truncated < ADVICE_MIN_SHARE ? "" : " ",
               truncated < ADVICE_MIN_SHARE ? "" : advice_on_stacks(totals->cuts));
    if (report->rows.naming[event->index].frames)
        print_unnamed(&report->profile, &report->rows.naming[event->index]);
    if (totals->borrowed)
        printf("  Stacks borrowed from the reference: %.1f%% of samples.\n",
               percent_of(totals->borrowed, totals->samples));
    if (totals->ambiguous)
        printf("  Samples whose process or file is ambiguous: %s.\n",
               quantity_count(totals->ambiguous).text);
}

static int print_doubts(const struct report *report, const struct event *event)
{
    const struct report_side *side = &report->sides[SIDE_NOW];
    if (wait_count_is_estimate(side->events[event->index].totals.waits))
        puts("  Short waits are sampled: the figures of a row with ~ are estimates.");
    CLEANUP(buffer_free) struct buffer lines = {0};
    thread_time_describe_doubts(&side->evidence, &lines);
    if (lines.failed)
        return -ENOMEM;
    for (const char *line = (const char *)lines.data, *end; line && (end = strchr(line, '\n'));
         line = end + 1)
        printf("  %.*s\n", (int)(end - line), line);
    return 0;
}

static int print_sections(const struct report *report, const struct event *event)
{
    const char *const *focus = report->rows.focus;
    if (!focus[SECTION_CALLERS] && !focus[SECTION_CALLEES])
        return report_print_table(report, event, SECTION_TOP);
    for (enum section section = SECTION_CALLERS; section < SECTIONS; section++) {
        if (!focus[section])
            continue;
        const bool has_rows = report_rows(report, event, section).count > 0;
        text_print(stdout, "  %s of %s:%s\n", section == SECTION_CALLERS ? "Callers" : "Callees",
                   focus[section], has_rows ? "" : " none");
        const int result = has_rows ? report_print_table(report, event, section) : 0;
        if (result < 0)
            return result;
    }
    return 0;
}

static int print_event(const struct report *report, const struct event *event)
{
    putchar('\n');
    if (report->is_comparison)
        print_totals(report, event, SIDE_BASE);
    print_totals(report, event, SIDE_NOW);
    int result = 0;
    if (report_rows(report, event, SECTION_TOP).count > 0) {
        if (report->is_comparison)
            printf("%s cost, in %s:\n", report->by_total ? "Total" : "Own",
                   report->profile.options.wall ? "threads"
                   : report->profile.options.off_cpu || event_is_waits(event->description)
                       ? "waiting threads"
                   : event_is_clock(event->description) ? "cores"
                                                        : "events a second");
        putchar('\n');
        result = print_sections(report, event);
        print_flaws(report, event);
    }
    return result == 0 && report_is_of_waits(report) ? print_doubts(report, event) : result;
}

int report_print_text(const struct report *report)
{
    if (report->is_comparison)
        print_window(report, SIDE_BASE);
    print_window(report, SIDE_NOW);
    size_t count, shown = 0;
    struct event *const *events = reader_events(report->profile.reader, &count);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        if (report_shows(report, events[i])) {
            result = print_event(report, events[i]);
            shown++;
        }
    }
    const struct remarks *remarks = &report->profile.remarks;
    for (const struct remark *each = remarks->items; each < remarks->items + remarks->count;
         each++) {
        if (each == remarks->items)
            putchar('\n');
        text_print(stdout, "%s %d: %s\n", each->comm ? each->comm : "Process", each->pid,
                   each->text);
    }
    bool has_samples = false;
    for (size_t i = 0; i < count; i++)
        has_samples |=
            events[i]->is_selected && !(events[i]->description->flags & EVENT_IS_COUNTER);
    if (shown == 0 && count > 0)
        puts(has_samples ? "\nNone of these events has the fields that --sort names."
             : report->hides_waits
                 ? "\nThese are waits: add --off-cpu."
                 : "\nThese events are counters, and have no samples: see 'perftape stat'.");
    return result;
}
