#include "daemon/service/arguments.h"

#include <getopt.h>

#define SEE_HELP "; see perftaped --help"

enum {
    OPTION_CHECK = 256,
    OPTION_CALLS,
};

static const struct option options[] = {
    {"config", required_argument, NULL, 'c'},
    {"directory", required_argument, NULL, 'd'},
    {"socket", required_argument, NULL, 's'},
    {"check", no_argument, NULL, OPTION_CHECK},
    {"event", required_argument, NULL, 'e'},
    {"all", no_argument, NULL, 'a'},
    {"formulas", required_argument, NULL, 'f'},
    {"calls", required_argument, NULL, OPTION_CALLS},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

void arguments_print_help(FILE *out)
{
    fputs("Usage: perftaped [-c FILE] [-d DIRECTORY] [-s SOCKET] [--check] [-- COMMAND...]\n"
          "       perftaped [-e EVENT]... [-a] [-f FILE:SET] [-d DIRECTORY] -- COMMAND...\n"
          "\n"
          "Records perf events, and stays in the foreground. With a command, it records while\n"
          "the command runs and exits with the command's status.\n"
          "\n"
          "  -c, --config FILE          the configuration; without a command, by default\n"
          "                             " CONFIG_DEFAULT_FILE "\n"
          "  -d, --directory DIRECTORY  where recordings go (./perftape.data without -c)\n"
          "  -s, --socket SOCKET        where to listen; with a command, only if this is given\n"
          "      --check                try to open the events, print the effective\n"
          "                             configuration and exit\n"
          "  -h, --help                 show this help\n"
          "  -V, --version              show the version\n"
          "\n"
          "With a command and no configuration:\n"
          "  -e, --event EVENT          record it; the first is the reference (default: CPU\n"
          "                             stacks)\n"
          "  -a, --all                  record the whole system, not only the command\n"
          "  -f, --formulas [FILE:]SET  count what a set of formulas needs, and print the totals\n"
          "      --calls BINARY:GLOB    record the calls and returns of matching functions\n",
          out);
}

static int refuse_option(int option, const char *word, struct error *error)
{
    const char letter[] = {'-', (char)optopt, 0};
    const char *name = strncmp(word, "--", 2) == 0 || optopt == 0 ? word : letter;
    if (option == ':')
        return error_set(error, -EINVAL, "%s needs a value" SEE_HELP, name);
    return error_set(error, -EINVAL, "unknown option %s" SEE_HELP, name);
}

static int set_path(const char **path, int option, struct error *error)
{
    if (!*optarg)
        return error_set(error, -EINVAL, "the path after -%c is empty", option);
    *path = optarg;
    return 0;
}

static int take_option(int option, struct arguments *arguments, struct error *error)
{
    switch (option) {
    case 'c':
        return set_path(&arguments->config.file, option, error);
    case 'd':
        return set_path(&arguments->config.directory, option, error);
    case 's':
        return set_path(&arguments->config.socket, option, error);
    case 'e':
        return ARRAY_PUSH(&arguments->events, optarg) ? 0 : error_no_memory(error);
    case 'f':
        return ARRAY_PUSH(&arguments->formulas, optarg) ? 0 : error_no_memory(error);
    case OPTION_CALLS:
        return ARRAY_PUSH(&arguments->calls, optarg) ? 0 : error_no_memory(error);
    case 'a':
        arguments->config.recorder.scope = "system";
        return 0;
    case OPTION_CHECK:
        arguments->action = ACTION_CHECK;
        return 0;
    default:
        arguments->action = option == 'V' ? ACTION_VERSION : ACTION_HELP;
        return 0;
    }
}

static int check_form(struct arguments *arguments, struct error *error)
{
    const bool describes_recorder = arguments->config.recorder.scope || arguments->events.count ||
                                    arguments->formulas.count || arguments->calls.count;
    if (describes_recorder && arguments->config.file)
        return error_set(error, -EINVAL,
                         "-e, -a, -f and --calls replace a configuration: leave out -c, or put "
                         "them in a [recorder] section");
    if (describes_recorder && !arguments->command && arguments->action != ACTION_CHECK)
        return error_set(error, -EINVAL,
                         "-e, -a, -f and --calls need a command: to record the system for a "
                         "while, add `-a -- sleep 10`");
    arguments->config.has_command = arguments->command || describes_recorder;
    return 0;
}

int arguments_parse(int argc, char **argv, struct arguments *arguments, struct error *error)
{
    opterr = 0;
    for (int option; (option = getopt_long(argc, argv, "+:c:d:s:e:af:hV", options, NULL)) >= 0;) {
        const int result = option == '?' || option == ':'
                               ? refuse_option(option, argv[optind - 1], error)
                               : take_option(option, arguments, error);
        if (result < 0 || arguments->action >= ACTION_HELP)
            return result;
    }

    const bool has_dashes = strcmp(argv[optind - 1], "--") == 0;
    if (has_dashes && optind == argc)
        return error_set(error, -EINVAL, "there is no command after --" SEE_HELP);
    if (!has_dashes && optind < argc)
        return error_set(error, -EINVAL,
                         "unexpected argument \"%s\": a command goes after --, and a "
                         "configuration after -c",
                         argv[optind]);
    arguments->command = has_dashes ? argv + optind : NULL;

    struct recorder_arguments *recorder = &arguments->config.recorder;
    recorder->events = arguments->events.items;
    recorder->event_count = arguments->events.count;
    recorder->formulas = arguments->formulas.items;
    recorder->formula_count = arguments->formulas.count;
    recorder->calls = arguments->calls.items;
    recorder->call_count = arguments->calls.count;
    return check_form(arguments, error);
}

void arguments_release(struct arguments *arguments)
{
    ARRAY_FREE(&arguments->events);
    ARRAY_FREE(&arguments->formulas);
    ARRAY_FREE(&arguments->calls);
}
