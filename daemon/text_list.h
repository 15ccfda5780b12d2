/* A list of texts that it owns. `items` is NULL, or ends with a NULL that `count` leaves out. */
#pragma once

#include "lib/base/array.h"

typedef ARRAY(char *) text_list;

/* Each is false without memory. */
bool text_list_add(text_list *list, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool text_list_add_words(text_list *list, const char *text, const char *separators);

bool text_list_equal(const text_list *left, const text_list *right);
void text_list_release(text_list *list);

/* Either may be NULL. */
bool text_equal(const char *left, const char *right);
