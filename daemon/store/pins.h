/*
 * A pin is an extract that a trigger saved in the folder `pinned`. Pins have a quota of their own,
 * and retention never deletes them. Only the request worker's thread uses them.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/store/extract.h"

/* A trigger, as its pin remembers it. */
struct pin_label {
    const char *name;
    const char *id;
    const char *note;
    bool is_automatic; /* it may be evicted when the quota is full */
};

struct pin {
    struct stored_file *file;
    struct extract_summary summary;
    text_list label; /* the name, id and note */
    bool is_automatic;
};

struct pins {
    struct root *root;
    ARRAY(struct pin) all; /* oldest first */
    uint64_t next_number;
};

/* pins_release must follow, even if this fails. */
int pins_load(struct pins *pins, struct root *root, struct error *error);
void pins_release(struct pins *pins);

uint64_t pins_size(const struct pins *pins);
/* Forgets those that were deleted by hand. */
void pins_refresh(struct pins *pins);
/* Reads the extract to its end, and saves it as the last of `all`. */
int pins_add(struct pins *pins, struct extract *extract, const struct pin_label *label,
             uint64_t quota, struct error *error);
int pins_delete(struct pins *pins, size_t index, struct error *error);

struct pin_label pin_get_label(const struct pin *pin);
/* By its id, its file's name or its path. */
bool pin_matches(const struct pin *pin, const char *text);
/* NULL without memory. */
struct extract *pin_make_extract(const struct pin *pin);
