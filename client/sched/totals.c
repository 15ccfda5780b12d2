#include "client/sched/totals.h"

#include <inttypes.h>

#include "client/cli/text.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

void totals_release(struct totals *totals)
{
    ARRAY_FOR_EACH(task, &totals->tasks)
        histogram_free(&task->waits);
    ARRAY_FREE(&totals->tasks);
}

static void add_interval(struct duration_sum *sum, struct moment from, struct moment until)
{
    sum->total += until.time - from.time;
    sum->error = time_add(sum->error, time_add(from.error, until.error));
}

static bool add_wait(struct task_totals *task, const struct slice *slice)
{
    const uint64_t wait = slice->from.time - slice->pause.ready.time;
    const uint64_t error = time_add(slice->from.error, slice->pause.ready.error);
    if (task->waits.count == 0 || wait > task->waits.max) {
        task->worst_wait_from = slice->pause.ready.time;
        task->worst_wait_wall = (int64_t)(slice->pause.ready.time + (uint64_t)slice->wall_offset);
        task->worst_wait_error = error;
    }
    add_interval(&task->wait, slice->pause.ready, slice->from);
    return histogram_add(&task->waits, wait);
}

int totals_add(void *context, const struct slice *slice, struct error *error)
{
    struct totals *totals = context;
    while (totals->tasks.count <= slice->thread->index) {
        const struct task_totals task = {.task = (uint32_t)totals->tasks.count, .last_cpu = NO_CPU};
        if (!ARRAY_PUSH(&totals->tasks, task))
            return error_no_memory(error);
    }
    struct task_totals *task = &totals->tasks.items[slice->thread->index];
    const bool has_moved = task->last_cpu != NO_CPU && task->last_cpu != slice->cpu;
    if (slice->has_run)
        task->last_cpu = slice->cpu;
    if (!slice->is_selected)
        return 0;
    const struct pause *pause = &slice->pause;
    task->tid = slice->thread->tid;
    task->slices++;
    if (slice->has_run) {
        task->switches += slice->state != THREAD_UNKNOWN;
        task->preemptions += slice->state == THREAD_PREEMPTED;
        task->wakeups += thread_state_is_sleep(pause->state);
        task->migrations += has_moved;
        add_interval(&task->run, slice->from, slice->until);
    }
    if (pause->has_sleep)
        add_interval(pause->state == THREAD_UNINTERRUPTIBLE ? &task->uninterruptible : &task->sleep,
                     pause->left, pause->ready);
    return !pause->has_wait || add_wait(task, slice) ? 0 : error_no_memory(error);
}

/* Numbers depend on how much was read before the window, so they only settle a reused tid. */
static int by_identity(const struct task_totals *one, const struct task_totals *other)
{
    return one->tid != other->tid ? COMPARE(one->tid, other->tid) : COMPARE(one->task, other->task);
}

#define DEFINE_ORDER(name, member)                                                                 \
    static int name(const void *left, const void *right)                                           \
    {                                                                                              \
        const struct task_totals *one = left, *other = right;                                      \
        return one->member != other->member ? COMPARE(other->member, one->member)                  \
                                            : by_identity(one, other);                             \
    }

DEFINE_ORDER(by_run, run.total)
DEFINE_ORDER(by_wait, wait.total)
DEFINE_ORDER(by_worst, waits.max)
DEFINE_ORDER(by_switches, switches)

totals_order *totals_find_order(const char *key)
{
    static const struct {
        const char *key;
        totals_order *order;
    } orders[] = {
        {"run", by_run}, {"wait", by_wait}, {"worst", by_worst}, {"switches", by_switches}};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        if (strcasecmp(key, orders[i].key) == 0)
            return orders[i].order;
    return NULL;
}

void totals_sort(struct totals *totals, totals_order *order)
{
    size_t kept = 0;
    ARRAY_FOR_EACH(task, &totals->tasks)
        if (task->slices > 0)
            totals->tasks.items[kept++] = *task;
    totals->tasks.count = kept;
    ARRAY_SORT(&totals->tasks, order);
}

static void duration_cell(struct table *table, uint64_t duration, uint64_t error)
{
    if (error)
        table_cell(table, "%s ±%s", quantity_duration(duration).text,
                   quantity_duration(error).text);
    else
        table_cell(table, "%s", quantity_duration(duration).text);
}

static void wait_cells(struct table *table, const struct task_totals *task, bool utc)
{
    const struct histogram *waits = &task->waits;
    if (waits->count == 0) {
        table_headings(table, "-|-|-|-");
        return;
    }
    duration_cell(table, task->wait.total / waits->count, task->wait.error / waits->count);
    duration_cell(table, histogram_percentile(waits, 99), 0);
    duration_cell(table, waits->max, task->worst_wait_error);
    table_cell(table, "%s", text_time(task->worst_wait_wall, 6, utc).text);
}

int totals_print(const struct totals *totals, const struct threads *threads,
                 const struct reader *reader, bool utc)
{
    const bool has_hosts = reader_coverage(reader)->hosts > 1;
    static const char alignment[] = "llrrrrrrrrrl";
    struct table table = {.alignment = alignment + !has_hosts};
    if (has_hosts)
        table_headings(&table, "HOST");
    table_headings(
        &table, "TASK|TID|RUN|SWITCHES|WAKEUPS|SLEEP|UNINTERRUPTIBLE|MEAN WAIT|99%|WORST|WORST AT");
    uint64_t sleepers = 0;
    ARRAY_FOR_EACH(row, &totals->tasks) {
        const struct sched_thread *task = threads_at(threads, row->task);
        if (reader_selects_all(reader) && !row->run.total && !row->waits.count &&
            !row->uninterruptible.total) {
            sleepers++;
            continue;
        }
        if (has_hosts)
            table_cell(&table, "%s", task->origin->host_name);
        table_cell(&table, "%s", task->comm);
        table_cell(&table, "%" PRId32, task->tid);
        duration_cell(&table, row->run.total, row->run.error);
        table_cell(&table, "%s", quantity_count(row->switches).text);
        table_cell(&table, "%s", quantity_count(row->wakeups).text);
        duration_cell(&table, row->sleep.total, row->sleep.error);
        duration_cell(&table, row->uninterruptible.total, row->uninterruptible.error);
        wait_cells(&table, row, utc);
    }
    const int result = table_finish(&table, stdout);
    if (sleepers > 0)
        printf("Tasks that only slept: %s. A filter such as --comm shows them, as does --json.\n",
               quantity_count(sleepers).text);
    reader_print_gaps(reader, stdout);
    return result;
}

static void put_wait(struct json_writer *json, const struct task_totals *task)
{
    const struct histogram *waits = &task->waits;
    json_begin_object(json, "wait");
    json_put_unsigned(json, "count", waits->count);
    json_put_unsigned(json, "total", task->wait.total);
    if (waits->count > 0) {
        json_put_unsigned(json, "mean", task->wait.total / waits->count);
        json_put_unsigned(json, "p99", histogram_percentile(waits, 99));
        json_put_unsigned(json, "worst", waits->max);
        json_put_unsigned(json, "worst_time", task->worst_wait_from);
        json_put_wall(json, "worst_wall", task->worst_wait_wall);
    }
    json_end_object(json);
}

static void put_task(struct json_writer *json, const struct sched_thread *task,
                     const struct task_totals *row)
{
    json_begin_object(json, NULL);
    thread_put_json(json, task);
    json_put_unsigned(json, "run", row->run.total);
    json_put_unsigned(json, "switches", row->switches);
    json_put_unsigned(json, "preemptions", row->preemptions);
    json_put_unsigned(json, "wakeups", row->wakeups);
    json_put_unsigned(json, "migrations", row->migrations);
    json_put_unsigned(json, "sleep", row->sleep.total);
    json_put_unsigned(json, "uninterruptible", row->uninterruptible.total);
    put_wait(json, row);
    if (row->run.error || row->sleep.error || row->uninterruptible.error || row->wait.error) {
        json_begin_object(json, "uncertainty");
        json_put_unsigned(json, "run", row->run.error);
        json_put_unsigned(json, "sleep", row->sleep.error);
        json_put_unsigned(json, "uninterruptible", row->uninterruptible.error);
        json_put_unsigned(json, "wait", row->wait.error);
        json_put_unsigned(json, "worst_wait", row->worst_wait_error);
        json_end_object(json);
    }
    json_end_object(json);
}

int totals_print_json(const struct totals *totals, const struct threads *threads,
                      const struct reader *reader)
{
    const struct thread_evidence *events = threads_evidence(threads);
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "tasks");
    ARRAY_FOR_EACH(row, &totals->tasks)
        put_task(&json, threads_at(threads, row->task), row);
    json_end_array(&json);
    json_begin_array(&json, "needs_time");
    if (events->untimed_switch)
        json_put_text(&json, NULL, events->untimed_switch);
    if (events->untimed_wakeup)
        json_put_text(&json, NULL, events->untimed_wakeup);
    json_end_array(&json);
    json_put_unsigned(&json, "slices_left_out", threads_counts(threads)->broken_slices);
    reader_put_gaps(reader, &json);
    json_end_object(&json);
    return json_writer_finish(&json);
}
