#include "client/control/ask.h"

struct start_options {
    uint64_t duration;
};

static const struct command_option options[] = {
    {"for", 0, OPTION_DURATION, offsetof(struct start_options, duration), "DURATION",
     "stop it again after this long"},
    {0},
};

static int print_start(const struct answer *answer)
{
    const bool has_changed = json_is_true(json_object_get(answer->reply, "changed"));
    answer_print(answer, "recorder %s %s", varlink_get_text(answer->reply, "name"),
                 has_changed ? "started" : "is running already");
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct start_options *given = invocation->options;
    struct call call = call_of(METHOD_START);
    call.name = invocation->arguments.items[0];
    call.duration = given->duration;
    return ask(invocation, &call, NULL, print_start, error);
}

const struct command command_start = {
    .name = "start",
    .summary = "start a recorder of the configuration",
    .usage = "RECORDER",
    .description = "--for never shortens the run of a recorder that is running.",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = options,
    .options_size = sizeof(struct start_options),
    .defaults = &(const struct start_options){DURATION_UNSET},
    .run = run,
};
