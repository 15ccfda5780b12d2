#include "client/cli/options.h"

#include <string.h>

#include "client/cli/time_option.h"
#include "lib/base/clock.h"
#include "lib/base/quantity.h"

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
     "name unnamed code from the ELF files here, by build id"},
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
    {0},
};

const struct shared_options shared_options[] = {
    {COMMAND_TAKES_WINDOW, window_options},
    {COMMAND_TAKES_RECORDER, recorder_options},
    {COMMAND_TAKES_FILTERS, filter_options},
    {0, global_options},
    {0},
};

/* An option as it was typed: by its letter, or by a name that need not end in a NUL. */
struct spelling {
    char letter;
    const char *name;
    size_t length;
};

struct parser {
    struct invocation *invocation;
    char *const *next;
    int64_t now;
};

static const struct command_option *find_in(const struct command_option *table,
                                            struct spelling spelling)
{
    for (; table && table->name; table++)
        if (spelling.letter ? table->letter == spelling.letter
                            : strlen(table->name) == spelling.length &&
                                  memcmp(table->name, spelling.name, spelling.length) == 0)
            return table;
    return NULL;
}

static const struct command_option *find_shared(unsigned flags, struct spelling spelling)
{
    const struct command_option *found = NULL;
    for (const struct shared_options *shared = shared_options; shared->options && !found; shared++)
        if ((flags & shared->needed_flag) == shared->needed_flag)
            found = find_in(shared->options, spelling);
    return found;
}

bool options_has_own(const struct command *command, const char *name)
{
    return find_in(command->options, (struct spelling){.name = name, .length = strlen(name)});
}

static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0';
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* `attached` is the value in the same word, or NULL. */
static struct spelling spell(const char *word, const char **attached)
{
    if (word[1] != '-') {
        *attached = word[2] ? word + 2 : NULL;
        return (struct spelling){.letter = word[1]};
    }
    const size_t length = strcspn(word + 2, "=");
    *attached = word[2 + length] ? word + 3 + length : NULL;
    return (struct spelling){.name = word + 2, .length = length};
}

int options_find_command(char *const *words, struct error *error)
{
    int at = 0;
    for (; words[at] && is_option(words[at]); at++) {
        const char *word = words[at], *attached;
        if (is_help(word) || strcmp(word, "--version") == 0 || strcmp(word, "-V") == 0)
            continue;
        const struct command_option *option = find_shared(COMMAND_READS, spell(word, &attached));
        if (!option)
            return error_set(error, ERROR_USAGE,
                             "unknown option '%s'; a command's own options follow its name", word);
        if (option->kind != OPTION_FLAG && !attached && !words[++at])
            return error_set(error, ERROR_USAGE, "%s needs a value: %s", word, option->argument);
    }
    return at;
}

static int store(const struct parser *parser, enum option_kind kind, void *member,
                 const char *value, struct error *error)
{
    switch (kind) {
    case OPTION_FLAG:
        *(bool *)member = true;
        return 0;
    case OPTION_TEXT:
        *(const char **)member = value;
        return 0;
    case OPTION_LIST:
        return ARRAY_PUSH((struct text_list *)member, value) ? 0 : error_no_memory(error);
    case OPTION_COUNT:
        return quantity_parse_count(value, member, error);
    case OPTION_SIZE:
        return quantity_parse_size(value, member, error);
    case OPTION_DURATION:
        return quantity_parse_duration(value, member, error);
    case OPTION_TIME:
        return time_option_parse(value, parser->now, member, error);
    }
    return 0;
}

static int apply(struct parser *parser, const struct command_option *option, void *base,
                 const char *value, struct error *error)
{
    if (option->kind == OPTION_FLAG && value)
        return error_set(error, ERROR_USAGE, "--%s takes no value", option->name);
    if (option->kind != OPTION_FLAG && !value) {
        if (!*parser->next)
            return error_set(error, ERROR_USAGE, "--%s needs a value: %s", option->name,
                             option->argument);
        value = *parser->next++;
    }
    const int result = store(parser, option->kind, (char *)base + option->offset, value, error);
    if (result < 0 && result != -ENOMEM)
        return error_prefix(error, ERROR_USAGE, "--%s", option->name);
    return result;
}

static int parse_option(struct parser *parser, const char *word, struct error *error)
{
    struct invocation *invocation = parser->invocation;
    const struct command *command = invocation->command;
    const char *value;
    struct spelling spelling = spell(word, &value);
    for (;;) {
        const struct command_option *own = find_in(command->options, spelling);
        const struct command_option *option = own ? own : find_shared(command->flags, spelling);
        if (!option)
            return error_set(error, ERROR_USAGE, "%s has no option '%s'", command->name, word);
        void *base = own ? (void *)invocation->options : invocation;
        const bool more_letters = spelling.letter && option->kind == OPTION_FLAG && value;
        const int result = apply(parser, option, base, more_letters ? NULL : value, error);
        if (result < 0 || !more_letters)
            return result;
        spelling.letter = *value;
        value = value[1] ? value + 1 : NULL;
    }
}

static int check(struct invocation *invocation, int64_t now, struct error *error)
{
    const struct command *command = invocation->command;
    struct selection *selection = &invocation->selection;
    if (invocation->arguments.count < command->min_arguments)
        return error_set(error, ERROR_USAGE, "%s needs %s", command->name, command->usage);
    if (invocation->arguments.count > command->max_arguments)
        return error_set(error, ERROR_USAGE, "%s did not expect '%s'%s", command->name,
                         invocation->arguments.items[command->max_arguments],
                         selection->since.is_set ? "; a time with spaces needs quotes" : "");
    if (!time_option_settle_window(&selection->since, &selection->until, now))
        return error_set(error, ERROR_USAGE, "--since is later than --until");
    return 0;
}

int options_parse(struct invocation *invocation, char *const *words, int name_at,
                  struct error *error)
{
    const struct command *command = invocation->command;
    void *own = calloc(1, command->options_size + 1);
    if (!own)
        return error_no_memory(error);
    if (command->defaults)
        memcpy(own, command->defaults, command->options_size);
    invocation->options = own;

    struct parser parser = {invocation, words, (int64_t)clock_read(CLOCK_REALTIME)};
    bool options_ended = false;
    while (*parser.next) {
        const bool is_name = parser.next == words + name_at;
        const char *word = *parser.next++;
        int result = 0;
        if (is_name)
            continue;
        if (options_ended || !is_option(word))
            result = store(&parser, OPTION_LIST, &invocation->arguments, word, error);
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if (is_help(word))
            return OPTIONS_WANT_HELP;
        else
            result = parse_option(&parser, word, error);
        if (result < 0)
            return result;
    }
    return check(invocation, parser.now, error);
}

static void release_lists(const struct command_option *table, void *base)
{
    for (; table && table->name; table++)
        if (table->kind == OPTION_LIST)
            ARRAY_FREE((struct text_list *)((char *)base + table->offset));
}

void options_release(struct invocation *invocation)
{
    void *own = (void *)invocation->options;
    if (own)
        release_lists(invocation->command->options, own);
    free(own);
    for (const struct shared_options *shared = shared_options; shared->options; shared++)
        release_lists(shared->options, invocation);
    ARRAY_FREE(&invocation->arguments);
}
