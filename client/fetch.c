#include "client/control/ask.h"

struct fetch_options {
    const char *output;
    const char *pin;
};

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct fetch_options, output), "FILE",
     "a file, a directory, or - for standard output"},
    {"pin", 0, OPTION_TEXT, offsetof(struct fetch_options, pin), "ID",
     "this pinned recording, instead of a window"},
    {0},
};

static int run(struct invocation *invocation, struct error *error)
{
    const struct fetch_options *given = invocation->options;
    const struct selection *selection = &invocation->selection;
    if (given->pin &&
        (selection->since.is_set || selection->until.is_set || selection->recorders.count))
        return error_set(error, ERROR_USAGE,
                         "a pin is fetched whole: leave out --since, --until and --recorder");
    struct call call = call_of(METHOD_FETCH);
    call.id = given->pin;
    return ask_about_selection(invocation, call, given->output, answer_print_saved, error);
}

const struct command command_fetch = {
    .name = "fetch",
    .summary = "save a window of time as one recording",
    .usage = "-o FILE",
    .description = "The window is the last five minutes unless --since says otherwise. From\n"
                   "several daemons, each host's name goes into the name of its file.",
    .flags = COMMAND_TAKES_WINDOW | COMMAND_TAKES_RECORDER,
    .options = options,
    .options_size = sizeof(struct fetch_options),
    .run = run,
};
