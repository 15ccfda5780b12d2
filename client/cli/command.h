/*
 * A command of perftape is a `struct command`: a table of options, and a function. This module
 * parses the command line into a `struct invocation` for that function, and prints its --help.
 */
#pragma once

#include <stdint.h>

#include "client/cli/time_option.h"
#include "lib/base/options.h"

enum exit_status {
    STATUS_SUCCESS = 0,
    STATUS_FAILURE = 1,
    STATUS_USAGE = 2,
    STATUS_INCOMPLETE = 3, /* done, but some input was damaged or some host failed */
};

/* Lists hold what was typed: an item may be several values, with commas between them. */
struct selection {
    struct time_option since;
    struct time_option until;
    struct word_list recorders;
    struct word_list events;
    struct word_list cpus;
    struct word_list pids;
    struct word_list comms;
    struct word_list units;
    struct word_list where;
    struct word_list symbol_directories;
    uint64_t debuginfod_wait; /* 0 unless given */
    bool no_inline;
};

struct invocation {
    const struct command *command;
    const void *options;        /* the command's own struct */
    struct word_list arguments; /* all that is no option, and all after `--` */

    struct word_list sockets;    /* -s */
    struct word_list hosts;      /* -H */
    struct word_list host_files; /* --hosts */
    uint64_t timeout;            /* --timeout, for each host; 0 unless given */
    uint64_t max_memory;         /* --max-memory, for a reader; 0 unless given */
    bool json;
    bool wants_help;
    bool wants_version;
    bool utc;
    struct selection selection;
    bool reads_waits; /* so that --where also takes `state` and `waker` */

    bool has_explained_filter; /* it is said once, however many readers there are */
    bool is_incomplete;        /* set it to turn success into STATUS_INCOMPLETE */
};

enum command_flag {
    COMMAND_TAKES_WINDOW = 1 << 0,   /* --since, --until */
    COMMAND_TAKES_RECORDER = 1 << 1, /* --recorder */
    COMMAND_TAKES_FILTERS = 1 << 2,  /* --event, --cpu, --pid, --comm, --unit, --where and more */
    COMMAND_READS = COMMAND_TAKES_WINDOW | COMMAND_TAKES_RECORDER | COMMAND_TAKES_FILTERS,
    COMMAND_IS_HIDDEN = 1 << 3, /* from the list of commands */
};

#define ANY_NUMBER SIZE_MAX

struct command {
    const char *name;
    const char *summary;     /* for the list of commands: "show what recordings hold" */
    const char *usage;       /* what follows the options: "[FILE|DIRECTORY]..."; or NULL */
    const char *description; /* more for --help, wrapped at 80 columns; or NULL */
    unsigned flags;          /* enum command_flag */
    size_t min_arguments;
    size_t max_arguments;

    /* A command's own option hides a shared one of the same name. All three may be left out. */
    const struct command_option *options;
    size_t options_size;
    const void *defaults; /* what the struct starts as, if not zeroed */

    /*
     * Returns a negative errno with `error` set, which is then printed; or an exit status. A
     * failure to write to standard output is caught afterwards.
     */
    int (*run)(struct invocation *invocation, struct error *error);
};

/* Steps over the options before a command's name, noting only --help and --version. */
int command_find_name(struct invocation *invocation, char *const *words, size_t *name_at,
                      struct error *error);
/* `invocation->command` is set, and named at `name_at`. Release it whatever the result. */
int command_parse(struct invocation *invocation, char *const *words, size_t name_at,
                  struct error *error);
void invocation_release(struct invocation *invocation);

/* Given NULL, it prints only the options that come before any command. */
void command_print_help(const struct command *command);

/* Each is defined in client/NAME.c. */
extern const struct command command_status, command_events, command_list, command_rotate,
    command_fetch, command_start, command_stop, command_reload, command_record, command_trigger,
    command_unpin, command_bridge, command_metrics, command_info, command_dump, command_verify,
    command_report, command_flame, command_stat, command_sched, command_replay, command_calls,
    command_export, command_import, command_explain;
