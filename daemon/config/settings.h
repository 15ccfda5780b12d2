/* Settings are a configuration as written: sections of `key = value`, not yet understood. */
#pragma once

#include "daemon/config/config.h"

enum section_kind {
    SECTION_DAEMON,
    SECTION_RECORDER,
    SECTION_TRIGGER,
};

struct setting {
    const struct key *key;
    char *name; /* in lower case */
    char *value;
    char *origin;
    char *directory; /* of its file; NULL for an argument */
};

struct section {
    enum section_kind kind;
    char *name;
    char *origin;
    ARRAY(struct setting) settings;
};

/* A zeroed one is empty. */
struct settings {
    ARRAY(struct section) sections;
    size_t bytes_read;
};

void settings_release(struct settings *settings);

/* Finds or adds the section, which is valid until the next is opened. */
int settings_open_section(struct settings *settings, enum section_kind kind, const char *name,
                          const char *origin, struct section **opened, struct error *error);
/* An empty value removes the key's earlier settings. */
int section_set(struct section *section, const char *name, const char *value, const char *origin,
                const char *directory, struct error *error);

/* Adds the file, and then the conf.d beside it. */
int settings_read(struct settings *settings, const char *path, struct error *error);
/* Adds the text of one file, which a NUL follows. */
int settings_parse(struct settings *settings, const char *path, struct bytes text,
                   struct error *error);

/* Makes a configuration of settings, and of the arguments that override them. */
int config_build(struct settings *settings, const struct config_arguments *arguments,
                 struct config **built, struct error *error);
