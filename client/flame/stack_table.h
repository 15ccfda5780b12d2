/*
 * Numbers the labels, groups and nodes that a page's grids use, so that only those are written.
 * data.js describes them.
 */
#pragma once

#include "client/flame/packed.h"
#include "client/report/profile.h"
#include "lib/base/dictionary.h"

/* Zeroed but for its first two members. A lack of memory sets `failed`, to be checked at the end.
 */
struct stack_table {
    const struct profile *profile;
    bool joins_by_name; /* whatever file a function is in */

    struct dictionary labels; /* name, detail and kind, each ended by a NUL */
    struct map label_by_function;
    struct map group_by_tuple;
    struct json_writer groups;
    struct map number_by_node;
    ARRAY(uint32_t) nodes; /* the profile's */
    bool failed;
};

/* Call it first. */
void stack_table_begin(struct stack_table *table);
void stack_table_release(struct stack_table *table);

/* The label of the frame that a value of a key makes. */
uint32_t stack_table_key_label(struct stack_table *table, const char *key, const char *value);
uint32_t stack_table_group(struct stack_table *table, const struct layout *layout, uint32_t tuple);
uint32_t stack_table_node(struct stack_table *table, uint32_t node);

/* Adds the members "nodes", "groups" and "labels". */
void stack_table_put(struct stack_table *table, struct packer *packer);
