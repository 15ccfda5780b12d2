/* perftape verify: checks every checksum, and decodes every segment. */
#include "client/cli/text.h"
#include "client/read/inputs.h"
#include "client/read/reader.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

static int accept_sample(void *context, const struct sample *sample, struct error *error)
{
    (void)context, (void)sample, (void)error;
    return 0;
}

static const char *verdict(const struct input_file *file)
{
    return file->problems.count ? "damaged" : file->is_open ? "open" : "ok";
}

static int print_json(const struct input_file *files, size_t count, bool is_whole)
{
    struct json_writer json = {.out = stdout};
    json_begin_object(&json, NULL);
    json_put_bool(&json, "ok", is_whole);
    json_begin_array(&json, "files");
    for (const struct input_file *file = files; file < files + count; file++) {
        json_begin_object(&json, NULL);
        json_put_text(&json, "path", file->name);
        json_put_text(&json, "state", verdict(file));
        json_put_unsigned(&json, "bytes", file->bytes);
        json_put_unsigned(&json, "segments", file->segments);
        json_put_unsigned(&json, "samples", file->samples);
        json_begin_array(&json, "problems");
        ARRAY_FOR_EACH(problem, &file->problems)
            json_put_text(&json, NULL, *problem);
        json_end_array(&json);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
    return json_writer_finish(&json);
}

static int print_text(const struct input_file *files, size_t count)
{
    struct table table = {.alignment = "lrrrl"};
    table_headings(&table, "STATE|SIZE|SEGMENTS|SAMPLES|FILE");
    for (const struct input_file *file = files; file < files + count; file++) {
        table_cell(&table, "%s", verdict(file));
        table_cell(&table, "%s", quantity_size(file->bytes).text);
        table_cell(&table, "%s", quantity_count(file->segments).text);
        table_cell(&table, "%s", quantity_count(file->samples).text);
        table_cell(&table, "%s", file->name);
    }
    return table_finish(&table, stdout);
}

static int run(struct invocation *invocation, struct error *error)
{
    CLEANUP(reader_free_pointer) struct reader *reader = NULL;
    int result = reader_open(invocation, &reader, error);
    if (result == 0)
        result = reader_read(reader, &(struct consumer){.sample = accept_sample}, error);
    if (result < 0)
        return result;
    size_t count;
    const struct input_file *files = reader_files(reader, &count);
    result = invocation->json ? print_json(files, count, !invocation->is_incomplete)
                              : print_text(files, count);
    return result < 0 ? error_no_memory(error) : 0;
}

const struct command command_verify = {
    .name = "verify",
    .summary = "check recordings for damage",
    .usage = "[FILE|DIRECTORY]...",
    .description = "Checks every checksum and decodes every sample. Damage is named, with what it\n"
                   "cost, and gives exit status 3.",
    .flags = COMMAND_READS,
    .max_arguments = ANY_NUMBER,
    .run = run,
};
