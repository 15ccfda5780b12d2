#include <inttypes.h>

#include "client/cli/text.h"
#include "client/sched/player.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

struct comparison {
    const struct script *script;
    const struct threads *threads;
    const struct performance *performances;
    uint64_t duration;
};

static void put_side(struct json_writer *json, uint64_t run_time, uint64_t wakeups, uint64_t until)
{
    json_put_unsigned(json, "run", run_time);
    json_put_unsigned(json, "wakeups", wakeups);
    json_put_unsigned(json, "end", until);
}

static int print_json(const struct comparison *comparison, const struct reader *reader)
{
    const struct script *script = comparison->script;
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    json_put_text(&json, "arch", script->origin->stream->arch);
    json_put_unsigned(&json, "recorded_duration", script->until - script->from);
    json_put_unsigned(&json, "replayed_duration", comparison->duration);
    json_begin_array(&json, "tasks");
    const struct performance *played = comparison->performances;
    ARRAY_FOR_EACH(task, &script->tasks) {
        json_begin_object(&json, NULL);
        thread_put_json(&json, threads_at(comparison->threads, task->task));
        json_begin_object(&json, "recorded");
        put_side(&json, task->run_time, task->wakeups, task->until - script->from);
        json_put_unsigned(&json, "wait", task->wait_time);
        json_end_object(&json);
        json_begin_object(&json, "replayed");
        json_put_signed(&json, "tid", played->tid);
        put_side(&json, played->run_time, played->wakeups, played->until);
        if (played->has_wait_time)
            json_put_unsigned(&json, "wait", played->wait_time);
        json_put_unsigned(&json, "early_wakeups", played->early_wakeups);
        json_end_object(&json);
        json_end_object(&json);
        played++;
    }
    json_end_array(&json);
    reader_put_gaps(reader, &json);
    json_end_object(&json);
    return json_writer_finish(&json);
}

static int print_text(const struct comparison *comparison, const struct reader *reader)
{
    const struct script *script = comparison->script;
    struct table table = {.alignment = "lrrrrrrrr"};
    table_headings(&table, "TASK|TID|RUN|REPLAYED|WAKEUPS|REPLAYED|EARLY|WAIT|REPLAYED");
    const struct performance *played = comparison->performances;
    ARRAY_FOR_EACH(row, &script->tasks) {
        const struct sched_thread *task = threads_at(comparison->threads, row->task);
        table_cell(&table, "%s", task->comm);
        table_cell(&table, "%" PRId32, task->tid);
        table_cell(&table, "%s", quantity_duration(row->run_time).text);
        table_cell(&table, "%s", quantity_duration(played->run_time).text);
        table_cell(&table, "%s", quantity_count(row->wakeups).text);
        table_cell(&table, "%s", quantity_count(played->wakeups).text);
        table_cell(&table, "%s", quantity_count(played->early_wakeups).text);
        table_cell(&table, "%s", quantity_duration(row->wait_time).text);
        table_cell(&table, "%s",
                   played->has_wait_time ? quantity_duration(played->wait_time).text : "-");
        played++;
    }
    const int result = table_finish(&table, stdout);
    text_print(stdout, "It took %s on %s (%s), and %s here.\n",
               quantity_duration(script->until - script->from).text, script->origin->host_name,
               script->origin->stream->arch, quantity_duration(comparison->duration).text);
    reader_print_gaps(reader, stdout);
    return result;
}

static int run_replay(struct invocation *invocation, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    CLEANUP(script_release) struct script script = {0};
    CLEANUP(threads_free_pointer) struct threads *threads = NULL;
    const struct thread_visitor visitor = {&script, .slice = script_add};
    const unsigned needs = NEEDS_SYSTEM_SCOPE | NEEDS_WAKEUPS;
    int result = reader_open(invocation, &reader, error);
    if (result < 0 || (result = threads_new(reader, needs, 0, visitor, &threads, error)) < 0 ||
        (result = threads_read(threads, error)) < 0 ||
        (result = threads_check(threads, error)) < 0 ||
        (result = script_finish(&script, error)) < 0)
        return result;

    CLEANUP(free_pointer)
    struct performance *performances = calloc(script.tasks.count, sizeof *performances);
    if (!performances)
        return error_no_memory(error);
    if (isatty(STDERR_FILENO))
        text_warn("replaying %zu tasks, for about %s", script.tasks.count,
                  quantity_duration(script.until - script.from).text);
    if ((result = player_play(&script, threads, performances, error)) < 0)
        return result;
    struct comparison comparison = {&script, threads, performances, 0};
    for (size_t i = 0; i < script.tasks.count; i++)
        comparison.duration = MAX(comparison.duration, performances[i].until);
    result = invocation->json ? print_json(&comparison, reader) : print_text(&comparison, reader);
    return result < 0 ? error_no_memory(error) : 0;
}

const struct command command_replay = {
    .name = "replay",
    .summary = "recreate the recorded tasks on this machine, and compare",
    .usage = "[FILE|DIRECTORY]...",
    .description =
        "Each task becomes a thread that runs, sleeps and wakes others as it did, so this\n"
        "loads the machine as the recorded one was loaded. It needs what 'sched' needs.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .run = run_replay,
};
