#include "client/control/ask.h"

static int print_stop(const struct answer *answer)
{
    const bool has_changed = json_is_true(json_object_get(answer->reply, "changed"));
    answer_print(answer, "recorder %s %s", varlink_get_text(answer->reply, "name"),
                 has_changed ? "stopped" : "was not running");
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    struct call call = call_of(METHOD_STOP);
    call.name = invocation->arguments.items[0];
    return ask(invocation, &call, NULL, print_stop, error);
}

const struct command command_stop = {
    .name = "stop",
    .summary = "stop a recorder, keeping what it has recorded",
    .usage = "RECORDER",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
