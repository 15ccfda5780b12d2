#include "client/control/ask.h"

static int print_changes(const struct answer *answer)
{
    static const char *const changes[] = {"kept", "restarted", "started", "stopped"};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        size_t index;
        const json_t *name;
        json_array_foreach(json_object_get(answer->reply, changes[i]), index, name)
            if (json_is_string(name))
                answer_print(answer, "recorder %s %s", json_string_value(name), changes[i]);
    }
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct call call = call_of(METHOD_RELOAD);
    return ask(invocation, &call, NULL, print_changes, error);
}

const struct command command_reload = {
    .name = "reload",
    .summary = "apply the configuration again, without a gap",
    .description = "If anything in it is wrong, nothing changes.",
    .run = run,
};
