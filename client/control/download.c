#include "client/control/download.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"

static char *take_text(struct buffer *text)
{
    if (text->failed)
        buffer_free(text);
    return (char *)text->data;
}

static char *choose_path(const char *output, const struct target *target, bool is_fleet)
{
    struct buffer path = {0};
    struct stat status;
    const size_t length = strlen(output);
    const size_t suffix = strlen(RECORDING_SUFFIX);
    const bool has_slash = output[length - 1] == '/';
    const bool has_suffix =
        length > suffix && strcmp(output + length - suffix, RECORDING_SUFFIX) == 0;
    if (has_slash || (stat(output, &status) == 0 && S_ISDIR(status.st_mode)))
        buffer_printf(&path, "%s%s%s" RECORDING_SUFFIX, output, has_slash ? "" : "/",
                      target->label);
    else if (is_fleet)
        buffer_printf(&path, "%.*s.%s" RECORDING_SUFFIX, (int)(length - (has_suffix ? suffix : 0)),
                      output, target->label);
    else
        buffer_printf(&path, "%s", output);
    if (has_slash)
        mkdir(output, 0777);
    return take_text(&path);
}

static int open_unnamed(struct download *download, struct error *error)
{
    /* /tmp is often memory, and a recording can be large. */
    const char *directory = getenv("TMPDIR") ? getenv("TMPDIR") : "/var/tmp";
    struct buffer text = {0};
    buffer_printf(&text, "%s/perftape-XXXXXX", directory);
    CLEANUP(free_pointer) char *path = take_text(&text);
    if (!path)
        return error_no_memory(error);
    download->unnamed = mkostemp(path, O_CLOEXEC);
    if (download->unnamed < 0)
        return error_set(error, -errno, "cannot make a file in %s: %s; set TMPDIR", directory,
                         strerror(errno));
    unlink(path);
    return 0;
}

int download_open(struct download *download, const char *output, const struct target *target,
                  bool is_fleet, struct error *error)
{
    if (!output)
        return open_unnamed(download, error);
    download->path =
        strcmp(output, "-") == 0 ? strdup(output) : choose_path(output, target, is_fleet);
    if (!download->path)
        return error_no_memory(error);
    return output_open(&download->output, download->path, OUTPUT_RECORDING, error);
}

int download_write(struct download *download, const void *data, size_t size, struct error *error)
{
    const int result = io_write_all(
        download->path ? fileno(download->output.file) : download->unnamed, data, size);
    if (result < 0)
        return error_set_errno(error, result, "cannot write %s",
                               download->path ? download->output.name : "a file in $TMPDIR");
    return 0;
}

int download_finish(struct download *download, struct error *error)
{
    if (download->path)
        return output_commit(&download->output, error);
    lseek(download->unnamed, 0, SEEK_SET);
    return 0;
}

void download_release(struct download *download)
{
    output_release(&download->output);
    close_descriptor(&download->unnamed);
    free(TAKE_POINTER(download->path));
}
