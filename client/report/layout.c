#include "client/report/layout.h"

#include <strings.h>

#include "client/read/budget.h"

#define VALUE_TYPES 8

struct tuple {
    uint32_t prefix;
    struct key_value last;
};

static int parse_column(struct column *column, const char *text, size_t length,
                        const struct reader *reader, bool has_waits, struct error *error)
{
    if (length == strlen("stack") && strncasecmp(text, "stack", length) == 0) {
        *column = (struct column){.kind = COLUMN_STACK, .key.name = "stack"};
        return 0;
    }
    size_t count;
    struct event *const *events = reader_events(reader, &count);
    const int result =
        sample_key_parse(text, length, events, count, has_waits, &column->key, error);
    column->kind = column->key.kind == KEY_DSO      ? COLUMN_DSO
                   : column->key.kind == KEY_SYMBOL ? COLUMN_SYMBOL
                   : column->key.kind == KEY_STATE  ? COLUMN_STATE
                   : column->key.kind == KEY_WAKER  ? COLUMN_WAKER
                                                    : COLUMN_KEY;
    return result;
}

int layout_parse(struct layout *layout, const char *keys, const struct reader *reader,
                 bool has_waits, struct error *error)
{
    do {
        keys += strspn(keys, " ");
        const size_t length = strcspn(keys, ",");
        if (layout->count == LAYOUT_MAX_COLUMNS)
            return error_set(error, ERROR_USAGE, "at most %d keys fit", LAYOUT_MAX_COLUMNS);
        struct column *column = &layout->columns[layout->count];
        const int result = parse_column(column, keys, length, reader, has_waits, error);
        if (result < 0)
            return result;
        bool is_new = true;
        for (const struct column *other = layout->columns; other < column; other++)
            is_new &= strcmp(other->key.name, column->key.name) != 0;
        layout->count += is_new;
        keys += length;
    } while (*keys++);
    return 0;
}

bool layout_has(const struct layout *layout, enum column_kind kind)
{
    for (size_t i = 0; i < layout->count; i++)
        if (layout->columns[i].kind == kind)
            return true;
    return false;
}

void tuples_release(struct tuples *tuples)
{
    ARRAY_FREE(&tuples->all);
    map_free(&tuples->by_prefix);
}

uint64_t tuples_weight(const struct tuples *tuples)
{
    return ARRAY_WEIGHT(&tuples->all) + map_weight(&tuples->by_prefix);
}

int tuples_extend(struct tuples *tuples, uint32_t *tuple, struct key_value value)
{
    const uint64_t key = value.type == VALUE_TEXT ? (uintptr_t)value.text : value.number;
    const uint32_t subkey = *tuple * VALUE_TYPES + value.type;
    uint32_t longer = map_get(&tuples->by_prefix, key, subkey);
    if (longer == MAP_MISSING) {
        longer = (uint32_t)tuples->all.count + 1;
        if (longer >= UINT32_MAX / VALUE_TYPES ||
            !ARRAY_PUSH(&tuples->all, (struct tuple){*tuple, value}) ||
            !map_put(&tuples->by_prefix, key, subkey, longer))
            return -ENOMEM;
    }
    *tuple = longer;
    return 0;
}

int tuples_of_sample(struct tuples *tuples, const struct layout *layout, struct reader *reader,
                     const struct sample *sample, uint32_t *tuple)
{
    *tuple = TUPLE_EMPTY;
    for (size_t i = 0; i < layout->count; i++) {
        struct key_value value;
        if (layout->columns[i].kind != COLUMN_KEY)
            continue;
        if (sample_key_value(&layout->columns[i].key, sample, &value) < 0 ||
            (value.text && !value.is_lasting &&
             !(value.text = reader_keep_text(reader, value.text))) ||
            tuples_extend(tuples, tuple, value) < 0)
            return -ENOMEM;
    }
    return 0;
}

void tuples_read(const struct tuples *tuples, const struct layout *layout, uint32_t tuple,
                 struct key_value values[LAYOUT_MAX_COLUMNS])
{
    static const enum column_kind last_first[] = {COLUMN_WAKER, COLUMN_STATE, COLUMN_KEY};
    memset(values, 0, LAYOUT_MAX_COLUMNS * sizeof *values);
    for (size_t kind = 0; kind < COUNT_OF(last_first); kind++) {
        for (size_t i = layout->count; i-- > 0 && tuple != TUPLE_EMPTY;) {
            if (layout->columns[i].kind == last_first[kind]) {
                values[i] = tuples->all.items[tuple - 1].last;
                tuple = tuples->all.items[tuple - 1].prefix;
            }
        }
    }
}
