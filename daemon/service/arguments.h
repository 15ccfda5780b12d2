/* The daemon's command line. */
#pragma once

#include <errno.h>

#include "daemon/config/config.h"
#include "lib/base/cleanup.h"

enum action {
    ACTION_RUN,
    ACTION_CHECK,
    ACTION_HELP,
    ACTION_VERSION,
};

/* Zeroed at first. Its texts are borrowed from argv. */
struct arguments {
    enum action action;
    struct config_arguments config;
    char **command; /* ended by NULL; NULL without a command */
    ARRAY(const char *) events;
    ARRAY(const char *) formulas;
    ARRAY(const char *) calls;
};

/* -EINVAL for wrong usage. Release the arguments even then. */
int arguments_parse(int argc, char **argv, struct arguments *arguments, struct error *error);
void arguments_release(struct arguments *arguments);

void arguments_print_help(FILE *out);
