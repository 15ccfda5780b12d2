#include "daemon/text_list.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool text_list_add(text_list *list, const char *format, ...)
{
    if (!ARRAY_RESERVE(list, 2))
        return false;
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const bool is_made = vasprintf(&text, format, arguments) >= 0;
    va_end(arguments);
    if (is_made)
        list->items[list->count++] = text;
    list->items[list->count] = NULL;
    return is_made;
}

bool text_list_add_words(text_list *list, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        const size_t length = strcspn(text, separators);
        if (!text_list_add(list, "%.*s", (int)length, text))
            return false;
        text += length;
    }
    return true;
}

bool text_list_equal(const text_list *left, const text_list *right)
{
    bool is_equal = left->count == right->count;
    for (size_t i = 0; is_equal && i < left->count; i++)
        is_equal = text_equal(left->items[i], right->items[i]);
    return is_equal;
}

void text_list_release(text_list *list)
{
    ARRAY_FOR_EACH(text, list)
        free(*text);
    ARRAY_FREE(list);
}

bool text_equal(const char *left, const char *right)
{
    return left && right ? strcmp(left, right) == 0 : left == right;
}
