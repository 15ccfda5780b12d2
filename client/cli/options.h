/* Fills an invocation from the command line, by the command's table and the shared ones. */
#pragma once

#include "client/command.h"

#define OPTIONS_WANT_HELP 1

/* Options whose members are in `struct invocation`. */
struct shared_options {
    unsigned needed_flag; /* enum command_flag; 0 if every command takes them */
    const struct command_option *options;
};

/* Ends with NULL options. */
extern const struct shared_options shared_options[];

/* The place of the first word that is no option or option's value, or of the NULL at the end. */
int options_find_command(char *const *words, struct error *error);

/* `invocation->command` is set, and named at `name_at`. Release it whatever the result. */
int options_parse(struct invocation *invocation, char *const *words, int name_at,
                  struct error *error);
void options_release(struct invocation *invocation);

/* Whether one of the command's own options has this name. */
bool options_has_own(const struct command *command, const char *name);
