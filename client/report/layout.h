/* Parses the columns that --sort names, and numbers each distinct tuple of their values. */
#pragma once

#include "client/read/reader.h"
#include "client/read/sample_key.h"
#include "lib/base/map.h"

#define LAYOUT_MAX_COLUMNS 12
#define TUPLE_EMPTY 0

enum column_kind {
    COLUMN_KEY,   /* of the sample */
    COLUMN_STATE, /* these two are of a wait */
    COLUMN_WAKER,
    COLUMN_DSO, /* these come from the stack */
    COLUMN_SYMBOL,
    COLUMN_STACK,
};

struct column {
    enum column_kind kind;
    struct sample_key key; /* of the other kinds, only its name */
};

struct layout {
    struct column columns[LAYOUT_MAX_COLUMNS];
    size_t count;
};

/* Appends the keys between the commas. Those of waits need `has_waits`. */
int layout_parse(struct layout *layout, const char *keys, const struct reader *reader,
                 bool has_waits, struct error *error);
bool layout_has(const struct layout *layout, enum column_kind kind);

/* A tuple is a shorter one and a value. Zeroed, there is only TUPLE_EMPTY. */
struct tuples {
    ARRAY(struct tuple) all;
    struct map by_prefix;
};

void tuples_release(struct tuples *tuples);
uint64_t tuples_weight(const struct tuples *tuples);

/* Replaces `tuple` with that one and the value, whose text must be lasting. */
int tuples_extend(struct tuples *tuples, uint32_t *tuple, struct key_value value);

/* The tuple of the layout's COLUMN_KEY values. A wait's state and waker follow them, if shown. */
int tuples_of_sample(struct tuples *tuples, const struct layout *layout, struct reader *reader,
                     const struct sample *sample, uint32_t *tuple);

/* Sets the value of each column that does not come from the stack. */
void tuples_read(const struct tuples *tuples, const struct layout *layout, uint32_t tuple,
                 struct key_value values[LAYOUT_MAX_COLUMNS]);
