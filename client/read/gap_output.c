#include "client/read/gap_output.h"

#include "client/cli/text.h"
#include "client/read/coverage.h"

#define MAX_CAUSES 32

struct cause_total {
    const struct gap *first;
    size_t gaps;
    int64_t until;
    uint64_t lost;
    uint64_t cpu_time; /* that the lost samples of clocks stand for */
    bool omits_kernel;
    bool has_upper_bound;
    bool has_unknown;
};

static void print_cause(const struct cause_total *total, bool utc, FILE *out)
{
    const struct gap *first = total->first;
    char lost[192] = "";
    if (strcmp(first->note.cause, GAP_OVERLAP) == 0)
        snprintf(lost, sizeof lost, "; recorded twice, and counted once");
    else if (strcmp(first->note.cause, GAP_UNSAMPLED) == 0 && total->cpu_time > 0)
        snprintf(lost, sizeof lost, "; about %s of CPU time has no samples: it was %s",
                 quantity_duration(total->cpu_time).text,
                 total->omits_kernel
                     ? "in the kernel, which may not be recorded, or in tasks that ended too soon"
                     : "in tasks that ended before their next sample (a higher rate sees more), "
                       "or the timer was late");
    else if (total->lost > 0)
        snprintf(lost, sizeof lost, "; %s%s %s%s", total->has_upper_bound ? "at most " : "",
                 quantity_count(total->lost).text,
                 strcmp(first->note.cause, GAP_STACKS_CUT) == 0 ? "cut short" : "lost",
                 total->has_unknown ? ", and an unknown number" : "");
    text_print(out, "Gap: %s, %s%s from %s to %s%s\n", first->note.cause,
               total->gaps > 1 ? quantity_count(total->gaps).text : "once",
               total->gaps > 1 ? " times" : "",
               text_time(gap_wall(first, first->note.from), 3, utc).text,
               total->until == INT64_MAX ? "the end" : text_time(total->until, 3, utc).text, lost);
}

void gap_output_print(const struct coverage *coverage, bool utc, FILE *out)
{
    struct cause_total totals[MAX_CAUSES];
    size_t causes = 0, others = 0;
    ARRAY_FOR_EACH(gap, &coverage->gaps) {
        struct cause_total *total = totals;
        while (total < totals + causes && total->first->note.cause != gap->note.cause)
            total++;
        if (total == totals + MAX_CAUSES) {
            others++;
            continue;
        }
        if (total == totals + causes)
            totals[causes++] = (struct cause_total){.first = gap, .until = INT64_MIN};
        total->gaps++;
        total->until = MAX(total->until, gap_wall(gap, gap->note.until));
        total->lost += gap->note.certainty == GAP_UNKNOWN ? 0 : gap->note.lost;
        if (gap->event && event_is_clock(gap->event->description)) {
            total->cpu_time += gap->note.lost * gap->event->description->period;
            total->omits_kernel |= gap->event->description->flags & EVENT_EXCLUDES_KERNEL;
        }
        total->has_upper_bound |= gap->note.certainty == GAP_AT_MOST;
        total->has_unknown |= gap->note.certainty == GAP_UNKNOWN;
    }
    for (size_t i = 0; i < causes; i++)
        print_cause(&totals[i], utc, out);
    if (others)
        fprintf(out, "Gap: %zu of other causes\n", others);
    if (coverage->runs > 1)
        fprintf(
            out,
            "These are %zu runs of a command together: name the files of one to see it alone.\n",
            coverage->runs);
}

static void put_gap(const struct gap *gap, struct json_writer *writer)
{
    const struct gap_note *note = &gap->note;
    json_begin_object(writer, NULL);
    json_put_text(writer, "cause", note->cause);
    json_put_unsigned(writer, "from", note->from);
    if (note->until != TIME_NEVER)
        json_put_unsigned(writer, "until", note->until);
    if (note->cpu != NO_CPU)
        json_put_signed(writer, "cpu", note->cpu);
    if (note->certainty != GAP_UNKNOWN)
        json_put_unsigned(writer, "lost", note->lost);
    json_put_text(writer, "certainty",
                  note->certainty == GAP_EXACT     ? "exact"
                  : note->certainty == GAP_AT_MOST ? "at-most"
                                                   : "unknown");
    json_put_text(writer, "event", gap->event ? gap->event->name : NULL);
    json_put_text(writer, "recorder", gap->origin->stream->recorder);
    json_put_text(writer, "host", gap->origin->host_name);
    json_put_wall(writer, "wall_from", gap_wall(gap, note->from));
    if (note->until != TIME_NEVER)
        json_put_wall(writer, "wall_until", gap_wall(gap, note->until));
    json_end_object(writer);
}

void gap_output_put(const struct coverage *coverage, struct json_writer *writer)
{
    json_begin_array(writer, "gaps");
    ARRAY_FOR_EACH(gap, &coverage->gaps)
        put_gap(gap, writer);
    json_end_array(writer);
    if (coverage->runs > 0)
        json_put_unsigned(writer, "runs", coverage->runs);
}
