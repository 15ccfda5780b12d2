/* perftape: finds the command, gives it its options, and turns its result into an exit status. */
#include <stdio.h>
#include <string.h>

#include "client/cli/help.h"
#include "client/cli/options.h"
#include "client/cli/text.h"
#include "lib/base/cleanup.h"

static const struct command *const daemon_commands[] = {
    &command_status, &command_list,    &command_rotate, &command_fetch,   &command_start,
    &command_stop,   &command_reload,  &command_record, &command_trigger, &command_unpin,
    &command_events, &command_metrics, &command_bridge,
};

static const struct command *const reading_commands[] = {
    &command_info,  &command_dump,   &command_verify, &command_report,
    &command_flame, &command_stat,   &command_sched,  &command_replay,
    &command_calls, &command_export, &command_import,
};

static const struct command_group groups[] = {
    {"Talk to a daemon", daemon_commands, COUNT_OF(daemon_commands)},
    {"Read recordings", reading_commands, COUNT_OF(reading_commands)},
};

static const struct command *find_command(const char *name)
{
    for (size_t g = 0; g < COUNT_OF(groups); g++)
        for (size_t c = 0; c < groups[g].count; c++)
            if (strcmp(groups[g].commands[c]->name, name) == 0)
                return groups[g].commands[c];
    return NULL;
}

static int run_command(const struct command *command, char **words, int name_at,
                       struct error *error)
{
    CLEANUP(options_release) struct invocation invocation = {.command = command};
    int result = options_parse(&invocation, words, name_at, error);
    if (result == OPTIONS_WANT_HELP) {
        help_print_command(command);
        return STATUS_SUCCESS;
    }
    if (result == 0)
        result = command->run(&invocation, error);
    return result == STATUS_SUCCESS && invocation.is_incomplete ? STATUS_INCOMPLETE : result;
}

static bool has_word(char **words, const char *word)
{
    for (; *words; words++)
        if (strcmp(*words, word) == 0)
            return true;
    return false;
}

static int run_without_command(char **words, struct error *error)
{
    if (has_word(words, "--version") || has_word(words, "-V"))
        puts("perftape " PACKAGE_VERSION);
    else if (has_word(words, "--help") || has_word(words, "-h") || has_word(words, "help"))
        help_print_overview(groups, COUNT_OF(groups));
    else
        return error_set(error, ERROR_USAGE, "no command was given");
    return STATUS_SUCCESS;
}

static int dispatch(char **words, const struct command **command, struct error *error)
{
    const int name_at = options_find_command(words, error);
    if (name_at < 0)
        return name_at;
    const bool wants_help = words[name_at] && strcmp(words[name_at], "help") == 0;
    const char *name = words[name_at + wants_help];
    if (!name)
        return run_without_command(words, error);
    *command = find_command(name);
    if (!*command)
        return error_set(error, ERROR_USAGE, "there is no command '%s'", name);
    if (!wants_help)
        return run_command(*command, words, name_at, error);
    help_print_command(*command);
    return STATUS_SUCCESS;
}

int main(int argc, char **argv)
{
    struct error error = {{0}};
    const struct command *command = NULL;
    int result = dispatch(argv + (argc > 0), &command, &error);
    errno = 0;
    if ((fflush(stdout) != 0 || ferror(stdout)) && result >= 0)
        result = error_set_errno(&error, errno ? -errno : -EIO, "cannot write the output");
    if (result >= 0)
        return result;

    text_warn("%s", error.message[0] ? error.message : strerror(-result));
    if (result != ERROR_USAGE)
        return STATUS_FAILURE;
    fprintf(stderr, "Try 'perftape %s%s--help'.\n", command ? command->name : "",
            command ? " " : "");
    return STATUS_USAGE;
}
