#include "client/control/ask.h"

static int print_unpinned(const struct answer *answer)
{
    size_t index;
    const json_t *pin;
    json_array_foreach(json_object_get(answer->reply, "pins"), index, pin)
        answer_print(answer, "deleted %s (%s)", varlink_get_text(pin, "path"),
                     answer_size(pin, "bytes").text);
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    struct call call = call_of(METHOD_UNPIN);
    call.id = invocation->arguments.items[0];
    return ask(invocation, &call, NULL, print_unpinned, error);
}

const struct command command_unpin = {
    .name = "unpin",
    .summary = "delete the pinned recordings that have an id",
    .usage = "ID",
    .description = "`perftape list` shows the ids. A pin's file name will do too.",
    .min_arguments = 1,
    .max_arguments = 1,
    .run = run,
};
