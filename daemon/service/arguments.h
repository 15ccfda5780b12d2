/* Parses the daemon's command line, and prints its --help. */
#pragma once

#include "daemon/config/config.h"
#include "lib/base/cleanup.h"
#include "lib/base/options.h"

/* Zeroed at first. Its texts are borrowed from argv. */
struct arguments {
    bool wants_check, wants_help, wants_version, records_all;
    struct config_arguments config;
    char **command; /* ended by NULL; NULL without a command */
    struct word_list events;
    struct word_list formulas;
    struct word_list calls;
};

/* `words` follow the program's name. Release the arguments whatever the result. */
int arguments_parse(char **words, struct arguments *arguments, struct error *error);
void arguments_release(struct arguments *arguments);

void arguments_print_help(void);
