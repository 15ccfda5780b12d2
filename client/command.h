/*
 * A command of perftape: its options as a table, and what the command line gave it. Parsing, --help
 * and the exit status all come from these, so a command is one `struct command` and one function.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/array.h"
#include "lib/base/error.h"

enum exit_status {
    STATUS_SUCCESS = 0,
    STATUS_FAILURE = 1,
    STATUS_USAGE = 2,
    STATUS_INCOMPLETE = 3, /* done, but some input was damaged or some host failed */
};

/* The error code that exits with STATUS_USAGE: `return error_set(error, ERROR_USAGE, ...)`. */
#define ERROR_USAGE (-EBADRQC)

/* The texts are borrowed, and last until the program ends. */
struct text_list {
    const char **items;
    size_t count;
    size_t capacity;
};

/* A time as journalctl spells it. */
struct time_option {
    bool is_set;
    bool is_relative;        /* to now, as "-5min" is: another host may use its own clock */
    int64_t wall;            /* nanoseconds since 1970, by this host's clock */
    int64_t from_now;        /* if it is relative; negative in the past */
    const char *time_of_day; /* its text, if that names no day */
};

/* Each kind names the type of the member that it fills. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_LIST,     /* struct text_list: an item each time that it is given */
    OPTION_COUNT,    /* uint64_t */
    OPTION_SIZE,     /* uint64_t, bytes */
    OPTION_DURATION, /* uint64_t, nanoseconds */
    OPTION_TIME,     /* struct time_option */
};

struct command_option {
    const char *name; /* without dashes; NULL ends a table */
    char letter;      /* or 0 */
    enum option_kind kind;
    size_t offset;        /* of the member, in the command's own struct of options */
    const char *argument; /* "FILE", for --help; NULL for a flag */
    const char *help;
};

/* Lists hold what was typed: an item may be several values, with commas between them. */
struct selection {
    struct time_option since;
    struct time_option until;
    struct text_list recorders;
    struct text_list events;
    struct text_list cpus;
    struct text_list pids;
    struct text_list comms;
    struct text_list units;
    struct text_list where;
    struct text_list symbol_directories;
};

struct invocation {
    const struct command *command;
    const void *options;        /* the command's own struct */
    struct text_list arguments; /* all that is no option, and all after `--` */

    struct text_list sockets;    /* -s */
    struct text_list hosts;      /* -H */
    struct text_list host_files; /* --hosts */
    uint64_t timeout;            /* --timeout, for each host; 0 unless given */
    uint64_t max_memory;         /* --max-memory, for a reader; 0 unless given */
    bool json;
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

/* Each is defined in client/NAME.c. */
extern const struct command command_status, command_events, command_list, command_rotate,
    command_fetch, command_start, command_stop, command_reload, command_record, command_trigger,
    command_unpin, command_bridge, command_metrics, command_info, command_dump, command_verify,
    command_report, command_flame, command_stat, command_sched, command_replay, command_calls,
    command_export, command_import;
