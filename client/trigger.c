#include "client/control/ask.h"

struct trigger_options {
    uint64_t before;
    uint64_t after;
    const char *id;
    const char *note;
    const char *output;
    bool automatic;
    bool force;
};

#define AT(member) offsetof(struct trigger_options, member)

static const struct command_option options[] = {
    {"before", 0, OPTION_DURATION, AT(before), "DURATION", "how far back to save (default 30s)"},
    {"after", 0, OPTION_DURATION, AT(after), "DURATION", "how far ahead to save (default 5s)"},
    {"id", 0, OPTION_TEXT, AT(id), "ID", "the incident's id (default: a random one)"},
    {"note", 0, OPTION_TEXT, AT(note), "TEXT", "kept with the pin"},
    {"output", 'o', OPTION_TEXT, AT(output), "FILE", "wait for the pin, and fetch it"},
    {"automatic", 0, OPTION_FLAG, AT(automatic), NULL, "a full quota may evict this pin"},
    {"force", 0, OPTION_FLAG, AT(force), NULL, "fire even during the cooldown"},
    {0},
};

static struct quantity duration_of(const json_t *reply, const char *key)
{
    return quantity_duration((uint64_t)varlink_get_integer(reply, key));
}

static int print_firing(const struct answer *answer)
{
    const json_t *reply = answer->reply;
    const json_t *window = json_object_get(reply, "window");
    const char *name = varlink_get_text(reply, "name");
    const char *id = varlink_get_text(reply, "id");
    if (json_object_get(reply, "cooldown"))
        answer_print(answer, "trigger %s cools down for another %s (--force fires it); last id %s",
                     name, duration_of(reply, "cooldown").text, id);
    else
        answer_print(answer, "trigger %s fired, id %s", name, id);

    if (json_object_get(reply, "file"))
        answer_print_recording(answer, "saved", "file");
    else if (json_object_get(reply, "path"))
        answer_print_recording(answer, "pinned", "path");
    else if (json_object_get(reply, "pending"))
        answer_print(answer, "pinning in %s: %s to %s", duration_of(reply, "pending").text,
                     answer_time(answer, window, "wall_from", 3).text,
                     answer_time(answer, window, "wall_until", 3).text);
    return 0;
}

static int run(struct invocation *invocation, struct error *error)
{
    const struct trigger_options *given = invocation->options;
    const struct selection *selection = &invocation->selection;
    if (selection->since.is_set && given->before != DURATION_UNSET)
        return error_set(error, ERROR_USAGE, "give either --since or --before");
    if (selection->until.is_set && given->after != DURATION_UNSET)
        return error_set(error, ERROR_USAGE, "give either --until or --after");

    /* Made here, so that every host has the same. */
    const struct incident_id fresh = incident_id_new();
    struct call call = call_of(METHOD_TRIGGER);
    call.name = invocation->arguments.items[0];
    call.id = given->id ? given->id : fresh.text;
    call.note = given->note;
    call.before = given->before;
    call.after = given->after;
    call.automatic = given->automatic;
    call.force = given->force;
    return ask_about_selection(invocation, call, given->output, print_firing, error);
}

const struct command command_trigger = {
    .name = "trigger",
    .summary = "pin the time around now, safe from retention",
    .usage = "NAME",
    .description = "Any name will do; a [trigger NAME] section sets its defaults. --since and\n"
                   "--until pin a window after the fact.",
    .flags = COMMAND_TAKES_WINDOW | COMMAND_TAKES_RECORDER,
    .min_arguments = 1,
    .max_arguments = 1,
    .options = options,
    .options_size = sizeof(struct trigger_options),
    .defaults = &(const struct trigger_options){.before = DURATION_UNSET, .after = DURATION_UNSET},
    .run = run,
};
