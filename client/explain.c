#include "client/cli/text.h"
#include "client/explain/print.h"
#include "lib/base/cleanup.h"

#define AROUND ((int64_t)(100 * MILLISECOND)) /* that a closer look takes in on each side */

struct explain_options {
    uint64_t top;
    uint64_t shortest;
};

static void put_word(struct buffer *command, const char *option, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@%+=:,./_-";
    buffer_printf(command, "%s ", option);
    if (*word && word[strspn(word, plain)] == '\0') {
        buffer_printf(command, "%s", word);
        return;
    }
    buffer_printf(command, "'");
    for (; *word; word++)
        buffer_printf(command, "%.*s", *word == '\'' ? 4 : 1, *word == '\'' ? "'\\''" : word);
    buffer_printf(command, "'");
}

static void put_words(struct buffer *command, const char *option, const struct word_list *words)
{
    ARRAY_FOR_EACH(word, words)
        put_word(command, option, *word);
}

static void put_time(struct buffer *command, const char *option, int64_t wall, int64_t change)
{
    struct time_text time = text_time_iso((int64_t)((uint64_t)wall + (uint64_t)change));
    char *point = strchr(time.text, '.');
    if (point && strlen(point) > 3)
        memcpy(point + 2, "Z", 2);
    put_word(command, option, time.text);
}

/* The command that shows the worst finding's processes, or else the whole window, in more detail.
 */
static void write_closer_look(struct buffer *command, const struct invocation *invocation,
                              const struct findings *findings, size_t hosts)
{
    const struct finding *worst = findings->ranked.count ? findings->ranked.items : NULL;
    const bool is_of_cgroup = worst && (worst->cause == CAUSE_OOM_KILL);
    const int64_t before = worst && worst->duration == 0 ? (int64_t)MINUTE : AROUND;
    buffer_printf(command, "perftape");
    put_words(command, " -s", &invocation->sockets);
    put_words(command, " -H", &invocation->hosts);
    put_words(command, " --hosts", &invocation->host_files);
    buffer_printf(command, is_of_cgroup ? " stat --per-cgroup" : " report --wall");
    put_time(command, " --since",
             worst ? MAX(worst->wall_from, findings->wall_from) : findings->wall_from, -before);
    put_time(command, " --until", worst ? worst->wall_until : findings->wall_until, 2 * AROUND);
    if (worst && hosts > 1) {
        char host[320];
        snprintf(host, sizeof host, "host=%s", worst->origin->host_name);
        put_word(command, " --where", host);
    }
    if (!worst) {
        put_words(command, " --pid", &invocation->selection.pids);
        put_words(command, " --comm", &invocation->selection.comms);
        put_words(command, " --unit", &invocation->selection.units);
    } else if (!is_of_cgroup && !worst->crowd.is_storm && worst->victim.pid > 0) {
        buffer_printf(command, " --pid %d", worst->victim.pid);
        if (worst->culprit.pid > 0 && worst->culprit.pid != worst->victim.pid)
            buffer_printf(command, ",%d", worst->culprit.pid);
    }
    put_words(command, "", &invocation->arguments);
}

/* The reader has its own words for a window without a recording. */
static int refuse_empty_window(struct reader *reader, const struct selection *asked,
                               struct error *error)
{
    int result = reader_select(reader, asked, error);
    if (result == 0)
        result = reader_find_spans(reader, error);
    if (result == 0 && reader_coverage(reader)->spans.count == 0)
        result = reader_read(reader, &(struct consumer){0}, error);
    return result < 0
               ? result
               : error_set(error, -ENODATA,
                           "neither waits nor the scheduler's events were recorded in that window");
}

static int run_explain(struct invocation *invocation, struct error *error)
{
    const struct explain_options *options = invocation->options;
    if (options->shortest < MILLISECOND)
        return error_set(error, ERROR_USAGE, "--min must be at least 1ms");
    const struct selection asked = invocation->selection;
    struct findings_request request = {.shortest = options->shortest};
    findings_widen(&invocation->selection, invocation->arguments.count == 0, &request);

    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    CLEANUP(findings_release) struct findings findings = {0};
    int result;
    if ((result = reader_open(invocation, &reader, error)) < 0 ||
        (result = findings_read(reader, &request, &findings, error)) < 0)
        return result;
    if (findings.wall_until == 0)
        return refuse_empty_window(reader, &asked, error);
    if (request.since || request.until || request.last)
        reader_keep_gaps(reader, request.since ? request.since : findings.wall_from,
                         request.until ? request.until : INT64_MAX);

    const size_t top = options->top ? (size_t)MIN(options->top, SIZE_MAX) : SIZE_MAX;
    const size_t hosts = reader_coverage(reader)->hosts;
    CLEANUP(buffer_free) struct buffer command = {0};
    write_closer_look(&command, invocation, &findings, hosts);
    if (command.failed)
        return error_no_memory(error);
    if (invocation->json) {
        struct json_writer json = {.out = stdout};
        json_begin_object(&json, NULL);
        json_put_wall(&json, "since", findings.wall_from);
        json_put_wall(&json, "until", findings.wall_until);
        findings_put_json(&findings, top, &json);
        reader_put_gaps(reader, &json);
        json_put_text(&json, "look_closer", (const char *)command.data);
        json_end_object(&json);
        return json_writer_finish(&json) < 0 ? error_no_memory(error) : 0;
    }
    if (findings_print(&findings, top, hosts > 1, invocation->utc) < 0)
        return error_no_memory(error);
    putchar('\n');
    reader_print_gaps(reader, stdout);
    findings_print_unknowns(&findings);
    text_print(stdout, "Look closer: %s\n", (const char *)command.data);
    return 0;
}

static const struct command_option options[] = {
    {"top", 0, OPTION_COUNT, offsetof(struct explain_options, top), "N",
     "show this many findings; 0 for all (10)"},
    {"min", 0, OPTION_DURATION, offsetof(struct explain_options, shortest), "DURATION",
     "the shortest stall to report (200ms)"},
    {0},
};

const struct command command_explain = {
    .name = "explain",
    .summary = "find the stalls in a window, and say who and what was behind them",
    .usage = "[FILE|DIRECTORY]...",
    .description =
        "With --pid, --comm or --unit it shows the stalls of those threads, and divides\n"
        "all their wall time among the causes. Culprits are sought among all threads.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .options = options,
    .options_size = sizeof(struct explain_options),
    .defaults = &(const struct explain_options){.top = 10, .shortest = FINDINGS_SHORTEST},
    .run = run_explain,
};
