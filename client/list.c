#include "client/control/ask.h"

static int run(struct invocation *invocation, struct error *error)
{
    return ask_about_selection(invocation, call_of(METHOD_LIST), NULL, answer_print_listing, error);
}

const struct command command_list = {
    .name = "list",
    .summary = "list the files and pins that the daemon holds",
    .flags = COMMAND_TAKES_WINDOW | COMMAND_TAKES_RECORDER,
    .run = run,
};
