#include "client/control/answer.h"

#include "lib/protocol/instant.h"
#include "lib/protocol/varlink.h"

struct time_text answer_time(const struct answer *answer, const json_t *object, const char *key,
                             unsigned decimals)
{
    int64_t wall;
    if (!wall_from_json(json_object_get(object, key), &wall))
        return (struct time_text){"-"};
    return text_time(wall, decimals, answer->invocation->utc);
}

struct quantity answer_size(const json_t *object, const char *key)
{
    return quantity_size((uint64_t)varlink_get_integer(object, key));
}

struct quantity answer_count(const json_t *object, const char *key)
{
    return quantity_count((uint64_t)varlink_get_integer(object, key));
}

void answer_print_recording(const struct answer *answer, const char *verb, const char *key)
{
    const json_t *window = json_object_get(answer->reply, "window");
    answer_print(answer, "%s %s (%s): %s to %s", verb, varlink_get_text(answer->reply, key),
                 answer_size(answer->reply, "bytes").text,
                 answer_time(answer, window, "wall_from", 3).text,
                 answer_time(answer, window, "wall_until", 3).text);
}

int answer_print_saved(const struct answer *answer)
{
    answer_print_recording(answer, "saved", "file");
    return 0;
}

static void add_extent(struct table *table, const struct answer *answer, const json_t *recording)
{
    const json_t *window = json_object_get(recording, "window");
    table_cell(table, "%s", answer_time(answer, window, "wall_from", 0).text);
    table_cell(table, "%s", answer_time(answer, window, "wall_until", 0).text);
    table_cell(table, "%s", answer_count(recording, "samples").text);
    table_cell(table, "%s", answer_size(recording, "bytes").text);
}

static int print_files(const struct answer *answer, const json_t *files)
{
    struct table table = {.alignment = "lllrrl", .indent = answer->prefix};
    table_headings(&table, "RECORDER|FROM|UNTIL|SAMPLES|SIZE|FILE");
    size_t index;
    const json_t *file;
    json_array_foreach(files, index, file) {
        const char *path = varlink_get_text(file, "path");
        table_cell(&table, "%s", varlink_get_text(file, "recorder"));
        add_extent(&table, answer, file);
        table_cell(&table, "%s", *path ? path : "(in memory)");
    }
    return table_finish(&table, answer->out);
}

static int print_pins(const struct answer *answer, const json_t *pins)
{
    struct table table = {.alignment = "lllllrrl", .indent = answer->prefix};
    table_headings(&table, "PIN|TRIGGER|KIND|FROM|UNTIL|SAMPLES|SIZE|NOTE");
    size_t index;
    const json_t *pin;
    json_array_foreach(pins, index, pin) {
        table_cell(&table, "%s", varlink_get_text(pin, "id"));
        table_cell(&table, "%s", varlink_get_text(pin, "name"));
        table_cell(&table, "%s",
                   json_is_true(json_object_get(pin, "is_automatic")) ? "automatic" : "manual");
        add_extent(&table, answer, pin);
        table_cell(&table, "%s", varlink_get_text(pin, "note"));
    }
    return table_finish(&table, answer->out);
}

int answer_print_listing(const struct answer *answer)
{
    const json_t *files = json_object_get(answer->reply, "files");
    const json_t *pins = json_object_get(answer->reply, "pins");
    const bool has_files = json_array_size(files) > 0;
    const bool has_pins = json_array_size(pins) > 0;
    if (varlink_get_integer(answer->reply, "left_out") > 0)
        answer_print(answer, "%s older recordings are left out: ask for them with --until",
                     answer_count(answer->reply, "left_out").text);
    if (!has_files && !has_pins)
        answer_print(answer, "%s", "no recordings");
    if (has_files && print_files(answer, files) < 0)
        return -ENOMEM;
    if (has_files && has_pins)
        answer_print(answer, "%s", "");
    return has_pins ? print_pins(answer, pins) : 0;
}
