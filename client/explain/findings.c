#include "client/explain/findings.h"

#include <stdarg.h>

#include "client/explain/account.h"
#include "client/explain/busy.h"
#include "client/explain/episodes.h"
#include "client/explain/gather.h"
#include "client/explain/kills.h"
#include "client/explain/long_waits.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

/* What is read on each side of a window, to learn what is usual and to see stalls whole. */
#define MARGIN_BEFORE ((int64_t)(2 * MINUTE))
#define MARGIN_AFTER ((int64_t)MINUTE)
#define LITTLE_HISTORY (30 * SECOND)

struct search {
    struct reader *reader;
    const struct findings_request *request;
    struct findings *findings;
    struct sites sites;
    struct stalls stalls;
    struct accounting accounting;
    uint64_t least_history; /* that any boot had */
    bool has_skipped;
    uint64_t charged;
};

static void move_time(struct time_option *time, int64_t change)
{
    time->wall = (int64_t)((uint64_t)time->wall + (uint64_t)change);
    time->from_now = (int64_t)((uint64_t)time->from_now + (uint64_t)change);
}

void findings_widen(struct selection *selection, bool is_fetched, struct findings_request *request)
{
    struct time_option *since = &selection->since, *until = &selection->until;
    /* A daemon cuts a relative window by its own clock. */
    if (is_fetched && since->is_relative && (!until->is_set || until->is_relative)) {
        request->last =
            MAX((uint64_t)(until->is_set ? until->from_now : 0) - (uint64_t)since->from_now, 1U);
        move_time(since, -MARGIN_BEFORE);
        return;
    }
    if (since->is_set) {
        request->since = since->wall;
        move_time(since, -MARGIN_BEFORE);
    }
    if (until->is_set && (since->is_set || !is_fetched)) {
        request->until = until->wall;
        move_time(until, MARGIN_AFTER);
        until->is_set = !is_fetched || until->wall < (int64_t)clock_read(CLOCK_REALTIME);
    }
}

static uint64_t to_boot_time(const struct past *past, int64_t wall)
{
    int64_t time;
    if (__builtin_sub_overflow(wall, past->wall_offset, &time))
        return wall < 0 ? 0 : TIME_NEVER;
    return (uint64_t)MAX(time, 0);
}

static struct period find_window(const struct findings_request *request, const struct past *past)
{
    struct period window = {past->spans.items[0].from, 0};
    ARRAY_FOR_EACH(span, &past->spans)
        window.until = MAX(window.until, span->until);
    if (request->last)
        window.from = MAX(window.from, time_subtract(window.until, request->last));
    if (request->since)
        window.from = MAX(window.from, to_boot_time(past, request->since));
    if (request->until)
        window.until = MIN(window.until, to_boot_time(past, request->until));
    return window;
}

static void note_window(struct search *search, const struct past *past, struct period window)
{
    struct findings *findings = search->findings;
    const int64_t from = (int64_t)(window.from + (uint64_t)past->wall_offset);
    const int64_t until = (int64_t)(window.until + (uint64_t)past->wall_offset);
    const bool is_first = findings->wall_from == 0 && findings->wall_until == 0;
    findings->wall_from = is_first ? from : MIN(findings->wall_from, from);
    findings->wall_until = is_first ? until : MAX(findings->wall_until, until);
    search->least_history = MIN(search->least_history, period_length(past->seen));
}

static void study_task_wholly(struct search *search, struct study *study, struct task *task)
{
    if (task->is_selected && study->is_filtered)
        accounting_add(&search->accounting, study, task);
    /* The recorder's own work comes in bursts, and nothing waits for it. */
    const bool is_ours =
        task->actor.comm && strncmp(task->actor.comm, PACKAGE_NAME, strlen(PACKAGE_NAME)) == 0;
    if (!task->has_user_code || (is_ours && !study->is_filtered))
        return;
    /* Its waits may show that a selected thread stalled. */
    long_waits_find(study, task);
    if (!task->is_selected)
        return;
    episodes_find(study, task);
    busy_find(study, task);
}

static int study_past(void *context, struct past *past, struct period turn, struct error *error)
{
    struct search *search = context;
    const struct period window = find_window(search->request, past);
    if (window.from > window.until)
        return 0;
    note_window(search, past, window);
    CLEANUP(usual_release) struct usual usual = {0};
    if (!sites_update(&search->sites) || !kills_mark_waits(past, &search->sites) ||
        !usual_learn(&usual, past, &search->sites))
        return error_no_memory(error);
    struct study study = {past,
                          &search->sites,
                          &usual,
                          &search->stalls,
                          window,
                          turn,
                          search->request->shortest ? search->request->shortest : FINDINGS_SHORTEST,
                          .is_filtered = search->findings->has_account};
    ARRAY_FOR_EACH(task, &past->tasks)
        study_task_wholly(search, &study, task);
    kills_find(&study);
    map_free(&study.worst_searched);
    search->has_skipped |= study.has_skipped;
    if (study.failed)
        return error_no_memory(error);
    return reader_charge(search->reader, &search->charged, stalls_weight(&search->stalls), error);
}

__attribute__((format(printf, 3, 4))) static bool add_unknown(struct search *search, bool applies,
                                                              const char *format, ...)
{
    if (!applies)
        return true;
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *kept = reader_keep_text(search->reader, text);
    return kept && ARRAY_PUSH(&search->findings->unknowns, kept);
}

static bool list_unknowns(struct search *search, const struct gather_lacks *lacks)
{
    const uint64_t shortest =
        search->request->shortest ? search->request->shortest : FINDINGS_SHORTEST;
    return add_unknown(search, lacks->waits,
                       "where threads waited, and whether a timer, a disk or the network woke "
                       "them: %s%s. The scheduler's events stand in, as far as they go",
                       lacks->why_no_waits ? "waits could not be recorded: " : "",
                       lacks->why_no_waits ? lacks->why_no_waits
                                           : "record event = waits/call-graph=auto/") &&
           add_unknown(
               search, lacks->ticks,
               "what ran on the CPUs: record reference = cpu-clock/freq=99,call-graph=auto/") &&
           add_unknown(search, lacks->context,
                       "CPU quotas, memory limits and the disks' load, so throttling counts as "
                       "cpu-contention: record context = yes") &&
           add_unknown(
               search, lacks->signals,
               "OOM kills, crashes, and who stopped a process: record process-events = yes") &&
           add_unknown(search, lacks->scope != NULL, "what happened outside the scope %s",
                       lacks->scope) &&
           add_unknown(search, search->least_history < LITTLE_HISTORY,
                       "what is usual over more than %s, which is all that was recorded",
                       quantity_duration(search->least_history).text) &&
           add_unknown(search, search->has_skipped,
                       "all the times that threads waited for a CPU: there were so many that only "
                       "the worst were studied. A shorter window shows more") &&
           add_unknown(search, true, "stalls shorter than %s: --min lowers that",
                       quantity_duration(shortest).text);
}

int findings_read(struct reader *reader, const struct findings_request *request,
                  struct findings *findings, struct error *error)
{
    struct search search = {reader, request, findings, .sites = {.tree = &findings->tree},
                            .least_history = TIME_NEVER};
    struct gather_lacks lacks = {0};
    findings->tree.hides_scheduler = findings->tree.knows_monitors = true;
    const struct selection *selection = reader_selection(reader);
    findings->has_account =
        selection->pids.count + selection->comms.count + selection->units.count > 0;
    int result = gather_read(reader, &findings->tree, (struct gather_visitor){&search, study_past},
                             &lacks, error);
    if (result == 0 &&
        (!stalls_rank(&search.stalls, reader, findings) || !list_unknowns(&search, &lacks)))
        result = error_no_memory(error);
    findings->account = accounting_finish(&search.accounting);
    accounting_release(&search.accounting);
    stalls_release(&search.stalls);
    sites_release(&search.sites);
    return result < 0 ? result : reader_charge(reader, &search.charged, 0, error);
}

void findings_release(struct findings *findings)
{
    ARRAY_FREE(&findings->ranked);
    ARRAY_FREE(&findings->unknowns);
    call_tree_release(&findings->tree);
}
