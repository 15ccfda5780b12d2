#include "client/control/ask.h"

static int print_events(const struct answer *answer)
{
    if (json_object_get(answer->reply, "warning"))
        text_warn("%s%s", answer->prefix, varlink_get_text(answer->reply, "warning"));
    const json_t *events = json_object_get(answer->reply, "events");
    if (json_array_size(events) == 0) {
        answer_print(answer, "%s", "no event matches");
        return 0;
    }

    struct table table = {.alignment = "ll", .indent = answer->prefix};
    table_headings(&table, "KIND|EVENT");
    size_t index;
    const json_t *event;
    json_array_foreach(events, index, event) {
        table_cell(&table, "%s", varlink_get_text(event, "kind"));
        table_cell(&table, "%s", varlink_get_text(event, "name"));
    }
    return table_finish(&table, answer->out);
}

static int run(struct invocation *invocation, struct error *error)
{
    struct call call = call_of(METHOD_EVENTS);
    call.pattern = invocation->arguments.count ? invocation->arguments.items[0] : NULL;
    return ask(invocation, &call, NULL, print_events, error);
}

const struct command command_events = {
    .name = "events",
    .summary = "list the events that the daemon's host can record",
    .usage = "[PATTERN]",
    .description = "PATTERN is a part of a name, or a glob such as 'sched:*'.",
    .max_arguments = 1,
    .run = run,
};
