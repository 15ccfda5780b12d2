#include "client/flame/stack_table.h"

#include "lib/base/escape.h"

#define LABEL_TEXTS 3

void stack_table_release(struct stack_table *table)
{
    dictionary_free(&table->labels);
    map_free(&table->label_by_function);
    map_free(&table->group_by_tuple);
    json_writer_finish(&table->groups);
    map_free(&table->number_by_node);
    ARRAY_FREE(&table->nodes);
}

/* Control characters would be invisible in a page, or would turn its text around. */
static uint32_t add_label(struct stack_table *table, const char *prefix, const char *name,
                          const char *detail, const char *kind)
{
    CLEANUP(buffer_free) struct buffer texts = {0};
    escape_text(&texts, prefix, ESCAPE_TERMINAL);
    escape_text(&texts, name, ESCAPE_TERMINAL);
    buffer_put_byte(&texts, '\0');
    escape_text(&texts, detail, ESCAPE_TERMINAL);
    buffer_put_byte(&texts, '\0');
    buffer_put(&texts, kind, strlen(kind));
    const uint32_t label =
        texts.failed ? MAP_MISSING : dictionary_add(&table->labels, texts.data, texts.size);
    table->failed |= label == MAP_MISSING;
    return label;
}

void stack_table_begin(struct stack_table *table)
{
    table->groups.depth = 1;
    add_label(table, "", "[rare frames]", "left out of the page", "rare");
    stack_table_node(table, CALL_TREE_ROOT);
}

uint32_t stack_table_key_label(struct stack_table *table, const char *key, const char *value)
{
    char text[KEY_MAX_NAME + sizeof "[no ]"];
    const bool is_number = value[strspn(value, "0123456789")] == '\0';
    snprintf(text, sizeof text, *value ? "%s " : "[no %s]", key);
    return add_label(table, is_number ? text : "", value, key, "group");
}

static bool is_of_wait(const struct column *column)
{
    return column->kind == COLUMN_STATE || column->kind == COLUMN_WAKER;
}

static void put_ending(struct stack_table *table, const struct layout *layout,
                       const struct key_value *values, enum column_kind kind)
{
    for (size_t i = 0; i < layout->count; i++) {
        const char *text = values[i].text;
        if (layout->columns[i].kind != kind || !text)
            continue;
        const bool is_runnable =
            kind == COLUMN_STATE && !strcmp(text, wait_state_name(WAIT_RUNNABLE));
        const bool was_woken = kind == COLUMN_WAKER && strcmp(text, STILL_WAITING) != 0;
        json_put_unsigned(&table->groups, NULL,
                          add_label(table, was_woken ? "woken by " : "", text,
                                    layout->columns[i].key.name,
                                    is_runnable ? "runnable" : "blocked"));
    }
}

uint32_t stack_table_group(struct stack_table *table, const struct layout *layout, uint32_t tuple)
{
    uint32_t group = map_get(&table->group_by_tuple, (uintptr_t)layout, tuple);
    if (group != MAP_MISSING)
        return group;
    group = (uint32_t)table->group_by_tuple.count;
    table->failed |= !map_put(&table->group_by_tuple, (uintptr_t)layout, tuple, group);

    struct key_value values[LAYOUT_MAX_COLUMNS];
    char digits[KEY_NUMBER_SIZE];
    tuples_read(&table->profile->tuples, layout, tuple, values);
    json_begin_array(&table->groups, NULL);
    json_begin_array(&table->groups, NULL);
    for (size_t i = 0; i < layout->count; i++)
        if (!is_of_wait(&layout->columns[i]))
            json_put_unsigned(&table->groups, NULL,
                              stack_table_key_label(table, layout->columns[i].key.name,
                                                    key_value_text(&values[i], digits)));
    json_end_array(&table->groups);
    json_begin_array(&table->groups, NULL);
    put_ending(table, layout, values, COLUMN_STATE);
    put_ending(table, layout, values, COLUMN_WAKER);
    json_end_array(&table->groups);
    json_end_array(&table->groups);
    return group;
}

uint32_t stack_table_node(struct stack_table *table, uint32_t node)
{
    uint32_t number = map_get(&table->number_by_node, node, 0);
    if (number == MAP_MISSING) {
        number = (uint32_t)table->nodes.count;
        table->failed |=
            !ARRAY_PUSH(&table->nodes, node) || !map_put(&table->number_by_node, node, 0, number);
    }
    return number;
}

static const char *kind_of(const struct function *function)
{
    if (function->runtime)
        return function->runtime;
    if (!function->name)
        return "unnamed";
    if (function->in_kernel)
        return "kernel";
    const char *file = function->dso ? function->dso : "";
    return strstr(file, ".so") || strcmp(file, "[vdso]") == 0 ? "library" : "program";
}

static uint32_t label_function(struct stack_table *table, const struct function *function)
{
    struct function_label storage;
    const char *name = function_label(function, &storage);
    const void *key = table->joins_by_name
                          ? (const void *)reader_keep_text(table->profile->reader, name)
                          : (const void *)function;
    uint32_t label = map_get(&table->label_by_function, (uintptr_t)key, 0);
    if (label == MAP_MISSING) {
        label = add_label(table, "", name, function->dso ? function->dso : "", kind_of(function));
        table->failed |= !key || !map_put(&table->label_by_function, (uintptr_t)key, 0, label);
    }
    return label;
}

void stack_table_put(struct stack_table *table, struct packer *packer)
{
    struct json_writer *json = packer->json;
    packer_begin(packer, "nodes");
    /* Numbering a caller makes the list longer. */
    for (size_t i = 0; i < table->nodes.count && !table->failed; i++) {
        const struct call_node *node =
            i == 0 ? NULL : &table->profile->tree.nodes.items[table->nodes.items[i]];
        packer_put(packer, node ? stack_table_node(table, node->caller) : 0);
        packer_put(packer, node ? label_function(table, node->function) : 0);
    }
    packer_end(packer);

    json_begin_array(json, "groups");
    json_put_written(json, &table->groups);
    json_end_array(json);

    json_begin_array(json, "labels");
    ARRAY_FOR_EACH(label, &table->labels.entries) {
        const char *text = (const char *)(*label)->data;
        json_begin_array(json, NULL);
        for (size_t i = 0; i < LABEL_TEXTS; i++, text += strlen(text) + 1)
            json_put_text(json, NULL, text);
        json_end_array(json);
    }
    json_end_array(json);
}
