/* --help, made from the tables of commands and options. */
#pragma once

#include "client/command.h"

struct command_group {
    const char *title;
    const struct command *const *commands;
    size_t count;
};

void help_print_overview(const struct command_group *groups, size_t count);
void help_print_command(const struct command *command);
