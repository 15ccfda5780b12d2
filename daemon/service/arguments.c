#include "daemon/service/arguments.h"

#define AT(member) offsetof(struct arguments, member)

static const struct command_option general_options[] = {
    {"config", 'c', OPTION_TEXT, AT(config.file), "FILE", "the configuration"},
    {"directory", 'd', OPTION_TEXT, AT(config.directory), "DIRECTORY",
     "where recordings go (./perftape.data without -c)"},
    {"socket", 's', OPTION_TEXT, AT(config.socket), "SOCKET",
     "where to listen; with a command, only if this is given"},
    {"check", 0, OPTION_FLAG, AT(wants_check), NULL,
     "try to open the events, print the configuration, exit"},
    {"help", 'h', OPTION_FLAG, AT(wants_help), NULL, "show this help"},
    {"version", 'V', OPTION_FLAG, AT(wants_version), NULL, "show the version"},
    {0},
};

static const struct command_option recorder_options[] = {
    {"event", 'e', OPTION_LIST, AT(events), "EVENT",
     "record it; the first is the reference (CPU stacks)"},
    {"all", 'a', OPTION_FLAG, AT(records_all), NULL,
     "record the whole system, not only the command"},
    {"formulas", 'f', OPTION_LIST, AT(formulas), "[FILE:]SET",
     "count what a set of formulas needs; print the totals"},
    {"calls", 0, OPTION_LIST, AT(calls), "BINARY:GLOB",
     "record the calls and returns of matching functions"},
    {0},
};

void arguments_print_help(void)
{
    puts("Usage: perftaped [-c FILE] [-d DIRECTORY] [-s SOCKET] [--check] [-- COMMAND...]\n"
         "       perftaped [-e EVENT]... [-a] [-f FILE:SET] [-d DIRECTORY] -- COMMAND...\n\n"
         "Records perf events, and stays in the foreground. With a command, it records while\n"
         "the command runs and exits with the command's status. Without one, the default\n"
         "configuration is " CONFIG_DEFAULT_FILE ".\n");
    options_print(general_options, NULL);
    puts("\nWith a command and no configuration:");
    options_print(recorder_options, NULL);
}

static int check_form(struct arguments *arguments, struct error *error)
{
    const char *const paths[] = {arguments->config.file, arguments->config.directory,
                                 arguments->config.socket};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && !*paths[i])
            return error_set(error, ERROR_USAGE, "the path after -%c is empty", "cds"[i]);
    const bool describes_recorder = arguments->config.recorder.scope || arguments->events.count ||
                                    arguments->formulas.count || arguments->calls.count;
    if (describes_recorder && arguments->config.file)
        return error_set(error, ERROR_USAGE,
                         "-e, -a, -f and --calls replace a configuration: leave out -c, or put "
                         "them in a [recorder] section");
    if (describes_recorder && !arguments->command && !arguments->wants_check)
        return error_set(error, ERROR_USAGE,
                         "-e, -a, -f and --calls need a command: to record the system for a "
                         "while, add `-a -- sleep 10`");
    arguments->config.has_command = arguments->command || describes_recorder;
    return 0;
}

int arguments_parse(char **words, struct arguments *arguments, struct error *error)
{
    const struct option_table tables[] = {{general_options, arguments},
                                          {recorder_options, arguments}};
    struct option_parser parser = {words, tables, COUNT_OF(tables), .takes_prefixes = true};
    while (options_is_option(*parser.next)) {
        const int result = options_take(&parser, error);
        if (result < 0 || arguments->wants_help || arguments->wants_version)
            return result;
    }
    char **rest = words + (parser.next - words);
    if (rest[0] && strcmp(rest[0], "--") != 0)
        return error_set(error, ERROR_USAGE,
                         "unexpected argument \"%s\": a command goes after --, and a "
                         "configuration after -c",
                         rest[0]);
    if (rest[0] && !rest[1])
        return error_set(error, ERROR_USAGE, "there is no command after --");
    arguments->command = rest[0] ? rest + 1 : NULL;

    struct recorder_arguments *recorder = &arguments->config.recorder;
    recorder->scope = arguments->records_all ? "system" : NULL;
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
    options_release((struct option_table){recorder_options, arguments});
}
