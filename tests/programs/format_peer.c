/*
 * Prints each field of the tracepoint format files that it is given, as perftape reads it and then
 * as libtraceevent does: FILE NAME OFFSET SIZE ELEMENT-SIZE KIND.
 */
#include <stdio.h>
#include <traceevent/event-parse.h>

#include "lib/format/field_line.h"

static void print_ours(const char *path, char *text)
{
    static const char *const types[] = {[FIELD_UNSIGNED] = "unsigned",
                                        [FIELD_SIGNED] = "signed",
                                        [FIELD_POINTER] = "pointer",
                                        [FIELD_TEXT] = "text"};
    struct field field;
    for (char *line; (line = strsep(&text, "\n"));)
        if (field_line_parse(line, sizeof(long), &field) == 0)
            printf("ours %s %s %u %u %u %s%s\n", path, field.name, field.offset, field.size,
                   field.element_size, types[field.type],
                   field.place == FIELD_DATA_LOC || field.place == FIELD_REL_LOC ? "-loc" : "");
}

static void print_theirs(const char *path, const struct tep_format_field *field)
{
    for (; field; field = field->next)
        printf("theirs %s %s %d %d %u %s%s\n", path, field->name, field->offset, field->size,
               field->elementsize,
               field->flags & TEP_FIELD_IS_POINTER  ? "pointer"
               : field->flags & TEP_FIELD_IS_STRING ? "text"
               : field->flags & TEP_FIELD_IS_SIGNED ? "signed"
                                                    : "unsigned",
               field->flags & TEP_FIELD_IS_DYNAMIC ? "-loc" : "");
}

int main(int count, char **paths)
{
    static char text[1 << 17];
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(paths[i], "r");
        text[fread(text, 1, sizeof text / 2, file)] = '\0';
        fclose(file);
        /* It may be newer than the library. */
        static const char print_format[] = "print fmt: \"\"\n";
        memcpy(strstr(text, "print fmt:"), print_format, sizeof print_format);

        struct tep_handle *parser = tep_alloc();
        struct tep_event *event;
        tep_set_long_size(parser, sizeof(long));
        if (tep_parse_format(parser, &event, text, strlen(text), "any") != 0)
            return 1;
        print_theirs(paths[i], event->format.common_fields);
        print_theirs(paths[i], event->format.fields);
        tep_free(parser);
        print_ours(paths[i], text);
    }
    return 0;
}
