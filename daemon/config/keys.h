/* The keys of each section. A new key is a row in keys.c, and perhaps a type in values.c. */
#pragma once

#include "daemon/config/settings.h"

/* One value on its way into a configuration. */
struct assignment {
    const struct setting *setting;
    const char *text;
    void *section; /* a struct config, recorder_config or trigger_config */
    void *field;
    const struct event_roots *roots;
    text_list *warnings;
    struct error *error;
};

struct value_type {
    int (*parse)(const struct assignment *assignment);
    /* Prints a line for each value, and none for a key that is not set. */
    void (*print)(const struct key *key, const void *field, FILE *out);
};

struct key {
    const char *name;
    const struct value_type *type;
    size_t offset;
    uint64_t minimum;
    uint64_t maximum; /* CONFIG_UNLIMITED if it may be "unlimited"; 0 for no range */
    enum event_use use;
    bool is_prefix;
    bool takes_only_last; /* an overridden value need not be valid on this host */
};

extern const char *const section_kind_names[];

/* In the order in which they are applied and printed, up to one without a name. */
const struct key *keys_of(enum section_kind kind);
int key_find(enum section_kind kind, const char *name, const struct key **found,
             struct error *error);

extern const struct value_type value_size, value_ring_size, value_free_space, value_duration,
    value_rate, value_switch, value_mode, value_pack, value_text, value_socket, value_lines,
    value_words, value_group, value_label, value_scope, value_cpus, value_pressure, value_events,
    value_trigger_events;
