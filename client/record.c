#include "client/control/ask.h"

struct record_options {
    struct word_list events;
    const char *pid;
    const char *unit;
    const char *cgroup;
    uint64_t duration;
    const char *output;
};

#define AT(member) offsetof(struct record_options, member)

static const struct command_option options[] = {
    {"event", 'e', OPTION_LIST, AT(events), "EVENT",
     "the first is the reference (default: CPU stacks)"},
    {"pid", 'p', OPTION_TEXT, AT(pid), "N", "only this process and its new children"},
    {"unit", 'u', OPTION_TEXT, AT(unit), "UNIT", "only this systemd unit"},
    {"cgroup", 0, OPTION_TEXT, AT(cgroup), "PATH", "only this cgroup"},
    {"for", 0, OPTION_DURATION, AT(duration), "DURATION", "how long to record"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE",
     "a file, a directory, or - for standard output"},
    {0},
};

static int put_scope(const struct record_options *given, struct buffer *scope, struct error *error)
{
    if (!!given->pid + !!given->unit + !!given->cgroup > 1)
        return error_set(error, ERROR_USAGE, "give only one of --pid, --unit and --cgroup");
    if (given->pid)
        buffer_printf(scope, "pid:%s", given->pid);
    else if (given->unit)
        buffer_printf(scope, "unit:%s", given->unit);
    else if (given->cgroup)
        buffer_printf(scope, "cgroup:%s", given->cgroup);
    else
        buffer_printf(scope, "system");
    return scope->failed ? error_no_memory(error) : 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct record_options *given = invocation->options;
    if (given->duration == 0)
        return error_set(error, ERROR_USAGE, "say how long to record, as in --for 30s");
    if (given->events.count > CALL_MAX_LIST)
        return error_set(error, ERROR_USAGE,
                         "-e can be given at most %d times: join events with "
                         "commas",
                         CALL_MAX_LIST);
    CLEANUP(buffer_free) struct buffer scope = {0};
    const int result = put_scope(given, &scope, error);
    if (result < 0)
        return result;

    struct call call = call_of(METHOD_RECORD);
    call.scope = (const char *)scope.data;
    call.duration = given->duration;
    ARRAY_FOR_EACH(event, &given->events)
        call.events.items[call.events.count++] = *event;
    return ask(invocation, &call, given->output, answer_print_saved, error);
}

const struct command command_record = {
    .name = "record",
    .summary = "run a temporary recorder, and save what it recorded",
    .usage = "--for DURATION -o FILE",
    .description = "It ends early, and keeps what it has, on Ctrl-C or when the process of --pid\n"
                   "ends. The daemon keeps nothing of it.",
    .options = options,
    .options_size = sizeof(struct record_options),
    .run = run,
};
