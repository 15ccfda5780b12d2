#include "client/control/round.h"

#include <signal.h>
#include <sys/resource.h>

#include "client/cli/text.h"
#include "lib/base/clock.h"

#define DEFAULT_PATIENCE (30 * SECOND)
#define MAX_AT_ONCE 512

static const int interruptions[] = {SIGINT, SIGTERM};

struct runner {
    struct invocation *invocation;
    const struct round *round;
    struct targets targets;
    struct errand errand;
    struct exchange *exchanges; /* one for each target */
    size_t started;
    size_t done;
    size_t answered;

    int code; /* of the last failure */
    struct error *error;
    struct event *signals[COUNT_OF(interruptions)];
    bool was_hurried;
    int fatal_signal;
};

static void report_failure(struct runner *runner, struct exchange *exchange)
{
    const struct target *target = exchange->target;
    runner->code = exchange->code;
    runner->invocation->is_incomplete = true;
    *runner->error = exchange->error;
    if (runner->targets.is_fleet || target->destination)
        error_prefix(runner->error, 0, "%s", target->name);
    if (!runner->targets.is_fleet)
        return;
    text_warn("%s", runner->error->message);
    if (runner->round->on_failure)
        runner->round->on_failure(runner->round->context, exchange);
}

static void on_done(void *context, struct exchange *exchange)
{
    struct runner *runner = context;
    const struct round *round = runner->round;
    progress_erase(&runner->errand.progress);
    if (exchange->code == 0)
        exchange->code = round->on_answer(round->context, exchange,
                                          (size_t)(exchange - runner->exchanges), &exchange->error);
    if (exchange->code < 0) {
        report_failure(runner, exchange);
    } else if (json_is_true(json_object_get(exchange->transfer, "is_incomplete"))) {
        text_warn("%s: a recorder did not hand over its newest samples in time",
                  exchange->target->name);
        runner->invocation->is_incomplete = true;
    }
    runner->answered += exchange->code == 0;
    runner->done++;
    exchange_release(exchange);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct runner *runner = context;
    if (number != SIGINT || runner->round->call.method != METHOD_RECORD || runner->was_hurried) {
        runner->fatal_signal = number;
        return;
    }
    runner->was_hurried = true;
    for (size_t i = 0; i < runner->started; i++)
        exchange_hurry(&runner->exchanges[i]);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static int check_request(const struct runner *runner, struct error *error)
{
    const char *output = runner->round->output;
    if (output && !*output)
        return error_set(error, ERROR_USAGE, "the path after -o is empty");
    if (output_is_stdout(output) && (runner->targets.is_fleet || isatty(STDOUT_FILENO)))
        return error_set(error, ERROR_USAGE,
                         "-o - takes one daemon, and an output that is no terminal: name a file");
    CLEANUP(buffer_free) struct buffer message = {0};
    const int result = call_put(&message, &runner->round->call, error);
    return result == -EINVAL ? ERROR_USAGE : result;
}

static int prepare(struct runner *runner, struct error *error)
{
    int result = targets_load(runner->invocation, &runner->targets, error);
    if (result < 0 || (result = check_request(runner, error)) < 0)
        return result;
    if (runner->targets.is_fleet)
        raise_descriptor_limit();

    runner->errand = (struct errand){
        .call = &runner->round->call,
        .wants_recording = runner->round->wants_recording,
        .output = runner->round->output,
        .is_fleet = runner->targets.is_fleet,
        .patience = runner->invocation->timeout ? runner->invocation->timeout : DEFAULT_PATIENCE,
        .base = event_base_new(),
        .on_done = on_done,
        .context = runner,
    };
    runner->exchanges = calloc(runner->targets.all.count, sizeof *runner->exchanges);
    if (!runner->errand.base || !runner->exchanges)
        return error_no_memory(error);
    for (size_t i = 0; i < COUNT_OF(interruptions); i++) {
        runner->signals[i] = evsignal_new(runner->errand.base, interruptions[i], on_signal, runner);
        if (!runner->signals[i] || event_add(runner->signals[i], NULL) < 0)
            return error_no_memory(error);
    }
    return 0;
}

/* After a signal, the program ends by it, once ssh is stopped and the progress bar erased. */
static void release(struct runner *runner)
{
    progress_erase(&runner->errand.progress);
    for (size_t i = 0; i < runner->started; i++)
        exchange_release(&runner->exchanges[i]);
    free(runner->exchanges);
    for (size_t i = 0; i < COUNT_OF(interruptions); i++)
        if (runner->signals[i])
            event_free(runner->signals[i]);
    if (runner->errand.base)
        event_base_free(runner->errand.base);
    targets_release(&runner->targets);
    if (runner->fatal_signal)
        raise(runner->fatal_signal);
}

int round_run(struct invocation *invocation, const struct round *round, struct error *error)
{
    CLEANUP(release)
    struct runner runner = {.invocation = invocation, .round = round, .error = error};
    const int result = prepare(&runner, error);
    if (result < 0)
        return result;

    const size_t count = runner.targets.all.count;
    while (runner.done < count) {
        if (runner.fatal_signal)
            return error_set(error, -EINTR, "interrupted");
        if (runner.started < count && runner.started - runner.done < MAX_AT_ONCE) {
            const size_t next = runner.started++;
            exchange_start(&runner.exchanges[next], &runner.errand,
                           &runner.targets.all.items[next]);
        } else if (event_base_loop(runner.errand.base, EVLOOP_ONCE) < 0) {
            return error_set(error, -EIO, "the event loop has failed");
        }
    }
    if (runner.answered > 0)
        return 0;
    return runner.targets.is_fleet ? error_set(error, runner.code, "every daemon failed")
                                   : runner.code;
}
