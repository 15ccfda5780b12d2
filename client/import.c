#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "client/cli/command.h"
#include "client/cli/json_writer.h"
#include "client/cli/output.h"
#include "client/cli/text.h"
#include "client/import/import.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/base/quantity.h"

struct import_options {
    const char *output;
    const char *recorder;
    const char *tracefs;
    bool no_symbols;
};

typedef ARRAY(int) descriptor_list;

static void close_all(descriptor_list *descriptors)
{
    ARRAY_FOR_EACH(descriptor, descriptors)
        close_descriptor(descriptor);
    ARRAY_FREE(descriptors);
}

/* Takes the result of a call that opens something. */
static int keep(descriptor_list *descriptors, int descriptor)
{
    if (descriptor < 0)
        return -errno;
    if (ARRAY_PUSH(descriptors, descriptor))
        return 0;
    close(descriptor);
    return -ENOMEM;
}

static void let_writer_finish(int number)
{
    (void)number;
}

/* Importing takes two passes, so a pipe is first copied to a file without a name. */
static int spool(int input, descriptor_list *descriptors)
{
    const char *directory = getenv("TMPDIR");
    const int copy = open(directory ? directory : "/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    int result = keep(descriptors, copy);
    for (uint8_t data[65536]; result == 0;) {
        const ssize_t size = TEMP_FAILURE_RETRY(read(input, data, sizeof data));
        if (size <= 0)
            return size < 0 ? -errno : 0;
        result = io_write_all(copy, data, (size_t)size);
    }
    return result;
}

/* `perf record --threads` writes the files data, data.0, data.1 and so on. */
static int open_directory(int directory, descriptor_list *descriptors)
{
    int result = keep(descriptors, openat(directory, "data", O_RDONLY | O_CLOEXEC));
    for (unsigned i = 0; result == 0; i++) {
        char name[32];
        snprintf(name, sizeof name, "data.%u", i);
        result = keep(descriptors, openat(directory, name, O_RDONLY | O_CLOEXEC));
    }
    return result == -ENOENT && descriptors->count > 0 ? 0 : result;
}

static int open_input(const char *path, const char *output, descriptor_list *descriptors,
                      struct error *error)
{
    CLEANUP(close_descriptor)
    int input = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status, replaced;
    if (input < 0 || fstat(input, &status) < 0)
        return error_set_errno(error, -errno, "cannot open %s", path);
    if (stat(output, &replaced) == 0 && replaced.st_dev == status.st_dev &&
        replaced.st_ino == status.st_ino)
        return error_set(error, ERROR_USAGE, "%s is the input: give -o another name", output);
    if (S_ISREG(status.st_mode))
        return keep(descriptors, take_descriptor(&input)) < 0 ? error_no_memory(error) : 0;
    if (S_ISDIR(status.st_mode)) {
        const int result = open_directory(input, descriptors);
        return result < 0
                   ? error_set_errno(error, result,
                                     "cannot open %s as a directory of 'perf record --threads'",
                                     path)
                   : 0;
    }
    if (!S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode))
        return error_set(error, -EINVAL, "%s is a device: give a file or a pipe", path);
    /* Control-C ends the perf that feeds the pipe, and what it recorded is still wanted. */
    const struct sigaction once = {.sa_handler = let_writer_finish, .sa_flags = (int)SA_RESETHAND};
    struct sigaction before;
    sigaction(SIGINT, &once, &before);
    const int result = spool(input, descriptors);
    sigaction(SIGINT, &before, NULL);
    return result < 0
               ? error_set_errno(error, result, "cannot copy %s to $TMPDIR or /var/tmp", path)
               : 0;
}

static int print_report(const struct invocation *invocation, const struct import_report *report,
                        const char *output, FILE *out)
{
    struct json_writer json = {.out = out};
    if (invocation->json) {
        json_begin_object(&json, NULL);
        json_put_text(&json, "file", output);
        json_put_unsigned(&json, "samples", report->samples);
        json_put_unsigned(&json, "events", report->events);
        json_put_bool(&json, "damaged", report->is_damaged);
        json_begin_array(&json, "remarks");
    }
    for (size_t at = 0; at < report->remarks.size;) {
        const char *remark = (const char *)report->remarks.data + at;
        if (invocation->json)
            json_put_text(&json, NULL, remark);
        else
            text_warn("%s: %s", invocation->arguments.items[0], remark);
        at += strlen(remark) + 1;
    }
    if (!invocation->json) {
        text_print(out, "%s: %s sample%s of %zu event%s\n", output,
                   quantity_count(report->samples).text, report->samples == 1 ? "" : "s",
                   report->events, report->events == 1 ? "" : "s");
        return 0;
    }
    json_end_array(&json);
    json_end_object(&json);
    return json_writer_finish(&json);
}

static int run_import(struct invocation *invocation, struct error *error)
{
    const struct import_options *options = invocation->options;
    const char *path = invocation->arguments.items[0];
    if (!options->output)
        return error_set(error, ERROR_USAGE, "name the recording to write, as in -o perf.ptape");
    CLEANUP(close_all) descriptor_list descriptors = {0};
    CLEANUP(output_release) struct output output = {0};
    int result = open_input(path, options->output, &descriptors, error);
    if (result == 0)
        result = output_open(&output, options->output, OUTPUT_RECORDING, error);
    if (result < 0)
        return result;
    if (isatty(fileno(output.file)))
        return error_set(error, ERROR_USAGE, "a recording is binary: give -o a file or a pipe");

    FILE *out = output.file == stdout ? stderr : stdout;
    const struct import_job job = {descriptors.items, descriptors.count, output.file,
                                   options->recorder, options->tracefs,  !options->no_symbols};
    struct import_report report = {0};
    if ((result = import_perf(&job, &report, error)) < 0)
        error_prefix(error, result, "%s", path);
    else if ((result = output_commit(&output, error)) == 0 &&
             print_report(invocation, &report, output.name, out) < 0)
        result = error_no_memory(error);
    buffer_free(&report.remarks);
    invocation->is_incomplete = report.is_damaged;
    return result;
}

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct import_options, output), "FILE",
     "the recording to write"},
    {"recorder", 0, OPTION_TEXT, offsetof(struct import_options, recorder), "NAME",
     "the recorder's name in the recording (perf)"},
    {"no-symbols", 0, OPTION_FLAG, offsetof(struct import_options, no_symbols), NULL,
     "store no symbols from this host's files"},
    {"tracefs", 0, OPTION_TEXT, offsetof(struct import_options, tracefs), "DIRECTORY",
     "take the formats that an unfinished file lacks from here"},
    {0},
};

const struct command command_import = {
    .name = "import",
    .summary = "turn perf.data into a recording",
    .usage = "FILE -o FILE",
    .description = "Takes what 'perf record' wrote on any machine, in file or pipe mode; '-' is\n"
                   "standard input. Whatever cannot be carried over is named.",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = options,
    .options_size = sizeof(struct import_options),
    .defaults = &(const struct import_options){.recorder = "perf"},
    .run = run_import,
};
