/*
 * Parses command lines, for both programs. A table describes each option once: its spellings, the
 * member of a struct that it fills, and its line in --help. Long options take "--name VALUE" or
 * "--name=VALUE", and letters may be joined, as in "-ad DIR".
 */
#pragma once

#include <errno.h>

#include "lib/base/array.h"
#include "lib/base/error.h"

/* The error code for a wrong command line, with which both programs exit with status 2. */
#define ERROR_USAGE (-EBADRQC)

/* The words are borrowed from the command line. */
struct word_list {
    const char **items;
    size_t count;
    size_t capacity;
};

/* Each kind names the type of the member that it fills. */
enum option_kind {
    OPTION_FLAG,     /* bool */
    OPTION_TEXT,     /* const char * */
    OPTION_LIST,     /* struct word_list: an item each time that it is given */
    OPTION_COUNT,    /* uint64_t */
    OPTION_SIZE,     /* uint64_t, bytes */
    OPTION_DURATION, /* uint64_t, nanoseconds */
    OPTION_TIME,     /* whatever the parser's `parse_time` fills */
};

struct command_option {
    const char *name; /* without dashes; NULL ends a table */
    char letter;      /* or 0 */
    enum option_kind kind;
    size_t offset;        /* of the member */
    const char *argument; /* "FILE", for --help; NULL for a flag */
    const char *help;
};

struct option_table {
    const struct command_option *options; /* may be NULL */
    void *values;                         /* the struct that they fill; NULL to pass over them */
};

struct option_parser {
    char *const *next;                 /* the words that are left, ended by NULL */
    const struct option_table *tables; /* of options with one name, the first is used */
    size_t table_count;
    bool takes_prefixes; /* "--conf" for "--config", if no other name begins so */
    int (*parse_time)(const char *text, void *member, struct error *error);
};

/* Whether the word is an option: not NULL, "-", "--" or an argument. */
bool options_is_option(const char *word);
/* Parses the next word, which must be an option, and its value. -ENOENT if no table has it. */
int options_take(struct option_parser *parser, struct error *error);
/* Frees the lists that the table's options have filled. */
void options_release(struct option_table table);

/* Prints the table for --help, without the options that have a namesake in `hiding`. */
void options_print(const struct command_option *options, const struct command_option *hiding);
