#include "lib/base/options.h"

#include <stdio.h>
#include <string.h>

#include "lib/base/quantity.h"

#define HELP_COLUMN 26

#define FOR_EACH_OPTION(option, table)                                                             \
    for (const struct command_option *option = (table); option && option->name; option++)

bool options_is_option(const char *word)
{
    return word && word[0] == '-' && word[1] && strcmp(word, "--") != 0;
}

/* Looks for a letter if `length` is 0. */
static const struct command_option *find(const struct option_parser *parser, const char *name,
                                         size_t length, void **values)
{
    const struct command_option *longer = NULL;
    size_t longer_count = 0;
    for (size_t i = 0; i < parser->table_count; i++)
        FOR_EACH_OPTION(option, parser->tables[i].options) {
            if (length ? strncmp(option->name, name, length) != 0 : option->letter != *name)
                continue;
            *values = parser->tables[i].values;
            if (!length || !option->name[length])
                return option;
            longer = option;
            longer_count++;
        }
    return parser->takes_prefixes && longer_count == 1 ? longer : NULL;
}

static int store(const struct option_parser *parser, enum option_kind kind, void *member,
                 const char *value, struct error *error)
{
    switch (kind) {
    case OPTION_FLAG:
        *(bool *)member = true;
        return 0;
    case OPTION_TEXT:
        *(const char **)member = value;
        return 0;
    case OPTION_LIST:
        return ARRAY_PUSH((struct word_list *)member, value) ? 0 : error_no_memory(error);
    case OPTION_COUNT:
        return quantity_parse_count(value, member, error);
    case OPTION_SIZE:
        return quantity_parse_size(value, member, error);
    case OPTION_DURATION:
        return quantity_parse_duration(value, member, error);
    case OPTION_TIME:
        return parser->parse_time(value, member, error);
    }
    return 0;
}

int options_take(struct option_parser *parser, struct error *error)
{
    const char *word = *parser->next++;
    const bool is_long = word[1] == '-';
    for (const char *name = word + 1 + is_long;; name++) {
        const size_t length = is_long ? MAX(strcspn(name, "="), 1) : 0;
        const char *rest = name + MAX(length, 1);
        void *values = NULL;
        const struct command_option *option = find(parser, name, length, &values);
        if (!option)
            return error_set(error, -ENOENT, "unknown option %s", word);
        const bool is_flag = option->kind == OPTION_FLAG;
        if (is_flag && is_long && *rest)
            return error_set(error, ERROR_USAGE, "--%s takes no value", option->name);
        if (!is_flag && !*rest && !*parser->next)
            return error_set(error, ERROR_USAGE, "%s needs a value: %s", word, option->argument);
        const char *value = is_flag ? NULL : *rest ? rest + is_long : *parser->next++;
        const int result =
            values ? store(parser, option->kind, (char *)values + option->offset, value, error) : 0;
        if (result < 0 && result != -ENOMEM)
            return error_prefix(error, ERROR_USAGE, "--%s", option->name);
        if (result < 0 || !is_flag || !*rest)
            return result;
    }
}

void options_release(struct option_table table)
{
    FOR_EACH_OPTION(option, table.values ? table.options : NULL)
        if (option->kind == OPTION_LIST)
            ARRAY_FREE((struct word_list *)((char *)table.values + option->offset));
}

void options_print(const struct command_option *options, const struct command_option *hiding)
{
    const struct option_parser hider = {.tables = &(struct option_table){hiding, NULL},
                                        .table_count = 1};
    FOR_EACH_OPTION(option, options) {
        void *unused;
        if (find(&hider, option->name, strlen(option->name), &unused))
            continue;
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
        width += printf("--%s%s%s", option->name, option->argument ? " " : "",
                        option->argument ? option->argument : "");
        if (width > HELP_COLUMN - 2) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s\n", HELP_COLUMN - width, "", option->help);
    }
}
