/* These find and list each kind of event, and apply its terms. Only this folder uses them. */
#pragma once

#include "daemon/config/event_spec.h"

#define EVENT_MAX_TERMS 64

struct term {
    const char *key;
    const char *value; /* NULL if it stands alone */
};

/* A zeroed list is empty. */
struct term_list {
    struct term items[EVENT_MAX_TERMS];
    size_t count;
    char *text; /* what the terms point into */
};

/* Reads "a=1,b='x'" up to a slash or the end, and moves `text` there. */
int term_list_parse(struct term_list *terms, const char **text, struct error *error);
void term_list_release(struct term_list *terms);
/* Whether it is one of perftape's terms, rather than a PMU's. */
bool term_is_general(const struct term *term);
int term_apply(const struct term *term, struct event_spec *event, struct error *error);
/* Decimal, or hexadecimal after 0x. */
bool term_parse_integer(const char *text, uint64_t *value);

bool modifiers_are_valid(const char *modifiers);
int modifiers_apply(struct event_spec *event, struct error *error);

/* Hardware, cache and software names, and rNNN. False if it is none of them. */
bool generic_event_find(const char *name, struct perf_event_attr *attr);
/* Without `is_probed`, also those that this host cannot open. */
int generic_event_visit(bool is_probed, event_visitor *visit, void *context);

bool pmu_exists(const char *pmus, const char *name);
/* Takes the terms that are not general. Sets the type, the configs, the PMU and the name. */
int pmu_event_resolve(const char *pmus, const char *name, const struct term_list *terms,
                      struct event_spec *event, struct error *error);
/* Likewise for a bare name that one of the PMUs defines. -ENOENT, with no message, if none does. */
int pmu_event_resolve_alias(const char *pmus, const char *alias, struct event_spec *event,
                            struct error *error);
int pmu_event_visit(const char *pmus, event_visitor *visit, void *context);

/* Appends "system:name" for each match of the two patterns, in order. There may be none. */
int tracefs_match(const char *tracefs, const char *system, const char *name, text_list *matches,
                  struct error *error);
int tracefs_resolve(const char *tracefs, const char *tracepoint, struct event_spec *event,
                    struct error *error);
bool tracefs_has_field(const struct event_spec *event, const char *field);

/* `roots`, or this host's if that is NULL. */
const struct event_roots *event_roots_or_host(const struct event_roots *roots);
