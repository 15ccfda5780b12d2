#include "client/control/ask.h"

static int run(struct invocation *invocation, struct error *error)
{
    struct call call = call_of(METHOD_ROTATE);
    ARRAY_FOR_EACH(name, &invocation->arguments)
        call.recorders.items[call.recorders.count++] = *name;
    return ask_about_selection(invocation, call, NULL, answer_print_listing, error);
}

const struct command command_rotate = {
    .name = "rotate",
    .summary = "finish the files being written, and list them",
    .usage = "[RECORDER]...",
    .flags = COMMAND_TAKES_RECORDER,
    .max_arguments = CALL_MAX_LIST,
    .run = run,
};
