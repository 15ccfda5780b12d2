/* perftape: finds the command, gives it its options, and turns its result into an exit status. */
#include <stdio.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/cli/text.h"
#include "lib/base/cleanup.h"

static const struct command *const daemon_commands[] = {
    &command_status, &command_list,    &command_rotate, &command_fetch,   &command_start,
    &command_stop,   &command_reload,  &command_record, &command_trigger, &command_unpin,
    &command_events, &command_metrics, &command_bridge,
};

static const struct command *const reading_commands[] = {
    &command_explain, &command_info,  &command_dump,   &command_verify,
    &command_report,  &command_flame, &command_stat,   &command_sched,
    &command_replay,  &command_calls, &command_export, &command_import,
};

static const struct command_group {
    const char *title;
    const struct command *const *commands;
    size_t count;
} groups[] = {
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

static void print_overview(void)
{
    puts("Usage: perftape [-s SOCKET | -H [USER@]HOST]... COMMAND [OPTION]... [ARGUMENT]...\n\n"
         "Controls perftaped, fetches its recordings and reads them. Reading commands take\n"
         "files or directories; given none, they fetch the last five minutes.");
    for (const struct command_group *group = groups; group < groups + COUNT_OF(groups); group++) {
        printf("\n%s:\n", group->title);
        for (size_t i = 0; i < group->count; i++)
            if (!(group->commands[i]->flags & COMMAND_IS_HIDDEN))
                printf("  %-9s %s\n", group->commands[i]->name, group->commands[i]->summary);
    }
    command_print_help(NULL);
    puts("\n'perftape COMMAND --help' lists a command's options.\n"
         "Exit status: 0 success, 1 failure, 2 usage, 3 some input damaged or host failed.");
}

static int dispatch(struct invocation *invocation, char **words, struct error *error)
{
    size_t name_at = 0;
    int result = command_find_name(invocation, words, &name_at, error);
    if (result < 0)
        return result;
    if (words[name_at] && strcmp(words[name_at], "help") == 0) {
        invocation->wants_help = true;
        name_at++;
    }
    const char *name = words[name_at];
    if (name && !(invocation->command = find_command(name)))
        return error_set(error, ERROR_USAGE, "there is no command '%s'", name);
    if (name && (result = command_parse(invocation, words, name_at, error)) < 0)
        return result;

    if (name && !invocation->wants_help)
        result = invocation->command->run(invocation, error);
    else if (name)
        command_print_help(invocation->command);
    else if (invocation->wants_version)
        puts("perftape " PACKAGE_VERSION);
    else if (invocation->wants_help)
        print_overview();
    else
        return error_set(error, ERROR_USAGE, "no command was given");
    return result == STATUS_SUCCESS && invocation->is_incomplete ? STATUS_INCOMPLETE : result;
}

int main(int argc, char **argv)
{
    struct error error = {{0}};
    CLEANUP(invocation_release) struct invocation invocation = {0};
    int result = dispatch(&invocation, argv + (argc > 0), &error);
    const struct command *command = invocation.command;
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
