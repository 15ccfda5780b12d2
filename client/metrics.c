#include <fcntl.h>
#include <sys/stat.h>

#include "client/control/daemons.h"
#include "client/fleet/prometheus.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"

struct metrics_options {
    const char *output;
};

static const struct command_option options[] = {
    {"output", 'o', OPTION_TEXT, offsetof(struct metrics_options, output), "FILE",
     "replace this file in one step, for a textfile collector"},
    {0},
};

/* The collector runs as another user, and must never see half a file. */
static int replace_file(const char *path, struct bytes text, struct error *error)
{
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(error, -EINVAL, "%s is not a regular file; leave out -o to print", path);
    CLEANUP(buffer_free) struct buffer name = {0};
    buffer_printf(&name, "%s.XXXXXX", path);
    if (name.failed)
        return error_no_memory(error);
    char *partial = (char *)name.data;
    const int descriptor = mkostemp(partial, O_CLOEXEC);
    if (descriptor < 0)
        return error_set_errno(error, -errno, "cannot create a file beside %s", path);
    int result =
        fchmod(descriptor, 0644) < 0 ? -errno : io_write_all(descriptor, text.data, text.size);
    if (close(descriptor) < 0 && result == 0)
        result = -errno;
    if (result == 0 && rename(partial, path) < 0)
        result = -errno;
    if (result == 0)
        return 0;
    unlink(partial);
    return error_set_errno(error, result, "cannot write %s", path);
}

static int run_metrics(struct invocation *invocation, struct error *error)
{
    const struct metrics_options *given = invocation->options;
    if (invocation->json)
        return error_set(error, ERROR_USAGE, "metrics are Prometheus text; use 'status --json'");
    json_t *statuses = NULL;
    const int asked = daemons_status(invocation, &statuses, error);
    if (asked == ERROR_USAGE || asked == -ENOMEM)
        return asked;

    CLEANUP(buffer_free) struct buffer text = {0};
    const bool names_daemons =
        invocation->sockets.count + invocation->hosts.count > 1 || invocation->host_files.count > 0;
    prometheus_write(&text, statuses, names_daemons);
    json_decref(statuses);
    if (text.failed)
        return error_no_memory(error);
    int result = 0;
    if (given->output && strcmp(given->output, "-") != 0)
        result = replace_file(given->output, buffer_bytes(&text), error);
    else
        fwrite(text.data, 1, text.size, stdout);
    return result < 0 ? result : asked;
}

const struct command command_metrics = {
    .name = "metrics",
    .summary = "print the daemon's health and formulas for Prometheus",
    .description = "If no daemon answers, it gives 'perftape_up 0', and fails.",
    .options = options,
    .options_size = sizeof(struct metrics_options),
    .run = run_metrics,
};
