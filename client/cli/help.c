#include "client/cli/help.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/options.h"

#define HELP_COLUMN 26

static void print_option(const struct command_option *option)
{
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    width += printf("--%s", option->name);
    if (option->argument)
        width += printf(" %s", option->argument);
    if (width > HELP_COLUMN - 2) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
}

static void print_shared_options(const struct command *command)
{
    if (command->flags & COMMAND_READS)
        puts("\nSelection:");
    for (const struct shared_options *shared = shared_options; shared->options; shared++) {
        if ((command->flags & shared->needed_flag) != shared->needed_flag)
            continue;
        if (!shared->needed_flag)
            puts("\nFor every command:");
        for (const struct command_option *option = shared->options; option->name; option++)
            if (!options_has_own(command, option->name))
                print_option(option);
    }
    print_option(&(struct command_option){.name = "help", .letter = 'h', .help = "show this"});
}

void help_print_overview(const struct command_group *groups, size_t count)
{
    puts("Usage: perftape [-s SOCKET | -H [USER@]HOST]... COMMAND [OPTION]... [ARGUMENT]...\n\n"
         "Controls perftaped, fetches its recordings and reads them. Reading commands take\n"
         "files or directories; given none, they fetch the last five minutes.");
    for (const struct command_group *group = groups; group < groups + count; group++) {
        printf("\n%s:\n", group->title);
        for (size_t i = 0; i < group->count; i++)
            if (!(group->commands[i]->flags & COMMAND_IS_HIDDEN))
                printf("  %-9s %s\n", group->commands[i]->name, group->commands[i]->summary);
    }
    print_shared_options(&(struct command){0});
    print_option(
        &(struct command_option){.name = "version", .letter = 'V', .help = "show the version"});
    puts("\n'perftape COMMAND --help' lists a command's options.\n"
         "Exit status: 0 success, 1 failure, 2 usage, 3 some input damaged or host failed.");
}

void help_print_command(const struct command *command)
{
    printf("Usage: perftape %s [OPTION]...%s%s\n\n", command->name, command->usage ? " " : "",
           command->usage ? command->usage : "");
    const char first = command->summary[0];
    printf("%c%s.\n", first >= 'a' && first <= 'z' ? first - 'a' + 'A' : first,
           command->summary + 1);
    if (command->description) {
        const bool ends_line = command->description[strlen(command->description) - 1] == '\n';
        printf("\n%s%s", command->description, ends_line ? "" : "\n");
    }
    if (command->options && command->options->name)
        puts("\nOptions:");
    for (const struct command_option *option = command->options; option && option->name; option++)
        print_option(option);
    print_shared_options(command);
}
