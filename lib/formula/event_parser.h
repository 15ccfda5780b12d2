/*
 * Splits a list of events, spelled as in perf, into names, modifiers and groups. Whether the events
 * exist is for the host that opens them to say.
 */
#pragma once

#include "lib/formula/formula.h"
#include "lib/formula/scanner.h"

#define EVENT_MODIFIERS "ukhpPGHSDIWe"

struct event_parser {
    struct formula_set *set; /* receives the events */
    size_t limit;
    bool is_group_open; /* neighbours outside braces share a group */
};

/* Events and {groups}, with commas between. */
int event_parser_take_list(struct event_parser *parser, struct scanner *scanner);
int event_parser_take_one(struct event_parser *parser, struct scanner *scanner);

/* Whether two names are one event's, as "cs" and "context-switches" are. */
bool event_names_agree(const char *left, const char *right);
