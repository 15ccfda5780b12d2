#include "client/cli/command.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/clock.h"

#define AT(member) offsetof(struct invocation, member)

static const struct command_option window_options[] = {
    {"since", 0, OPTION_TIME, AT(selection.since), "TIME",
     "from this time: -5min, 03:12, \"2026-03-01 03:12 UTC\""},
    {"until", 0, OPTION_TIME, AT(selection.until), "TIME", "up to this time"},
    {0},
};

static const struct command_option recorder_options[] = {
    {"recorder", 0, OPTION_LIST, AT(selection.recorders), "NAME", "only these recorders"},
    {0},
};

static const struct command_option filter_options[] = {
    {"event", 0, OPTION_LIST, AT(selection.events), "GLOB", "only these events"},
    {"cpu", 0, OPTION_LIST, AT(selection.cpus), "LIST", "only these CPUs: 0,4-7"},
    {"pid", 0, OPTION_LIST, AT(selection.pids), "LIST", "only these processes"},
    {"comm", 0, OPTION_LIST, AT(selection.comms), "GLOB", "only threads of these names"},
    {"unit", 'u', OPTION_LIST, AT(selection.units), "UNIT",
     "only these systemd units: nginx, user.slice"},
    {"where", 0, OPTION_LIST, AT(selection.where), "KEY=GLOB",
     "only samples that match: unit=nginx*, label.role!=db"},
    {"symbols", 0, OPTION_LIST, AT(selection.symbol_directories), "DIR",
     "take names and lines from the ELF files here, by build id"},
    {"debuginfod-wait", 0, OPTION_DURATION, AT(selection.debuginfod_wait), "DURATION",
     "the time limit for DEBUGINFOD_URLS, in all (30s)"},
    {"no-inline", 0, OPTION_FLAG, AT(selection.no_inline), NULL,
     "count inlined functions as part of their callers"},
    {"max-memory", 0, OPTION_SIZE, AT(max_memory), "SIZE", "what reading may hold (512M)"},
    {0},
};

static const struct command_option global_options[] = {
    {"socket", 's', OPTION_LIST, AT(sockets), "SOCKET", "the daemon at this socket"},
    {"host", 'H', OPTION_LIST, AT(hosts), "[USER@]HOST", "the daemon of this host, through ssh"},
    {"hosts", 0, OPTION_LIST, AT(host_files), "FILE", "those of these hosts, one a line"},
    {"timeout", 0, OPTION_DURATION, AT(timeout), "DURATION", "the time limit for each daemon"},
    {"json", 0, OPTION_FLAG, AT(json), NULL, "print JSON"},
    {"utc", 0, OPTION_FLAG, AT(utc), NULL, "show times in UTC"},
    {"help", 'h', OPTION_FLAG, AT(wants_help), NULL, "show this"},
    {0},
};

static const struct command_option program_options[] = {
    {"version", 'V', OPTION_FLAG, AT(wants_version), NULL, "show the version"},
    {0},
};

enum table_index {
    OWN,
    WINDOW,
    RECORDER,
    FILTERS,
    GLOBAL,
    TABLES
};

static void list_tables(const struct command *command, struct invocation *invocation,
                        struct option_table tables[TABLES])
{
    const struct command_option *const options[TABLES] = {
        command->options, command->flags & COMMAND_TAKES_WINDOW ? window_options : NULL,
        command->flags & COMMAND_TAKES_RECORDER ? recorder_options : NULL,
        command->flags & COMMAND_TAKES_FILTERS ? filter_options : NULL, global_options};
    for (enum table_index i = OWN; i < TABLES; i++)
        tables[i] = (struct option_table){options[i], invocation};
    tables[OWN].values = invocation ? (void *)invocation->options : NULL;
}

int command_find_name(struct invocation *invocation, char *const *words, size_t *name_at,
                      struct error *error)
{
    struct option_table tables[TABLES];
    list_tables(&(struct command){.flags = COMMAND_READS}, NULL, tables);
    tables[OWN] = (struct option_table){program_options, invocation};
    struct option_parser parser = {.next = words, .tables = tables, .table_count = TABLES};
    while (options_is_option(*parser.next)) {
        const char *word = *parser.next;
        invocation->wants_help |= strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
        const int result = options_take(&parser, error);
        if (result == -ENOENT)
            return error_set(error, ERROR_USAGE,
                             "unknown option '%s'; a command's own options follow its name", word);
        if (result < 0)
            return result;
    }
    *name_at = (size_t)(parser.next - words);
    return 0;
}

/* All the times of a command line are relative to one moment. */
static int64_t start_time(void)
{
    static int64_t start;
    return start = start ? start : (int64_t)clock_read(CLOCK_REALTIME);
}

static int parse_time(const char *text, void *member, struct error *error)
{
    return time_option_parse(text, start_time(), member, error);
}

static int check(struct invocation *invocation, struct error *error)
{
    const struct command *command = invocation->command;
    struct selection *selection = &invocation->selection;
    if (invocation->arguments.count < command->min_arguments)
        return error_set(error, ERROR_USAGE, "%s needs %s", command->name, command->usage);
    if (invocation->arguments.count > command->max_arguments)
        return error_set(error, ERROR_USAGE, "%s did not expect '%s'%s", command->name,
                         invocation->arguments.items[command->max_arguments],
                         selection->since.is_set ? "; a time with spaces needs quotes" : "");
    if (!time_option_settle_window(&selection->since, &selection->until, start_time()))
        return error_set(error, ERROR_USAGE, "--since is later than --until");
    return 0;
}

int command_parse(struct invocation *invocation, char *const *words, size_t name_at,
                  struct error *error)
{
    const struct command *command = invocation->command;
    void *own = calloc(1, command->options_size + 1);
    if (!own)
        return error_no_memory(error);
    if (command->defaults)
        memcpy(own, command->defaults, command->options_size);
    invocation->options = own;

    struct option_table tables[TABLES];
    list_tables(command, invocation, tables);
    struct option_parser parser = {words, tables, TABLES, false, parse_time};
    int result = 0;
    for (bool options_ended = false; result == 0 && *parser.next && !invocation->wants_help;) {
        const char *word = *parser.next;
        if (!options_ended && options_is_option(word))
            result = options_take(&parser, error);
        else if (parser.next++ == words + name_at)
            continue;
        else if (!options_ended && strcmp(word, "--") == 0)
            options_ended = true;
        else if (!ARRAY_PUSH(&invocation->arguments, word))
            result = error_no_memory(error);
        if (result == -ENOENT)
            return error_set(error, ERROR_USAGE, "%s has no option '%s'", command->name, word);
    }
    return result < 0 || invocation->wants_help ? result : check(invocation, error);
}

void invocation_release(struct invocation *invocation)
{
    struct option_table tables[TABLES] = {0};
    if (invocation->command)
        list_tables(invocation->command, invocation, tables);
    for (enum table_index i = OWN; i < TABLES; i++)
        options_release(tables[i]);
    free((void *)invocation->options);
    ARRAY_FREE(&invocation->arguments);
}

void command_print_help(const struct command *command)
{
    if (!command) {
        puts("\nFor every command:");
        options_print(global_options, NULL);
        options_print(program_options, NULL);
        return;
    }
    printf("Usage: perftape %s [OPTION]...%s%s\n\n%c%s.\n", command->name,
           command->usage ? " " : "", command->usage ? command->usage : "",
           toupper(command->summary[0]), command->summary + 1);
    if (command->description)
        printf("\n%s\n", command->description);
    const char *const headings[TABLES] = {[OWN] = command->options ? "Options" : NULL,
                                          [WINDOW] =
                                              command->flags & COMMAND_READS ? "Selection" : NULL,
                                          [GLOBAL] = "For every command"};
    struct option_table tables[TABLES];
    list_tables(command, NULL, tables);
    for (enum table_index i = OWN; i < TABLES; i++) {
        if (headings[i])
            printf("\n%s:\n", headings[i]);
        options_print(tables[i].options, i == OWN ? NULL : command->options);
    }
}
