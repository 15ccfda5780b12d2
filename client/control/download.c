#include "client/control/download.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"

#define RECORDING_MODE 0640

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
    download->descriptor = mkostemp(path, O_CLOEXEC);
    if (download->descriptor < 0)
        return error_set(error, -errno, "cannot make a file in %s: %s; set TMPDIR", directory,
                         strerror(errno));
    unlink(path);
    return 0;
}

static int fail(const struct download *download, int code, struct error *error)
{
    return error_set_errno(error, code, "cannot write %s",
                           download->path ? download->path : "a temporary file");
}

static int open_partial(struct download *download, struct error *error)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s.%d.partial", download->path, getpid());
    CLEANUP(free_pointer) char *partial = take_text(&text);
    if (!partial)
        return error_no_memory(error);
    download->descriptor = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, RECORDING_MODE);
    if (download->descriptor < 0)
        return fail(download, -errno, error);
    download->partial = TAKE_POINTER(partial);
    return 0;
}

int download_open(struct download *download, const char *output, const struct target *target,
                  bool is_fleet, struct error *error)
{
    if (!output)
        return open_unnamed(download, error);
    const bool is_stdout = strcmp(output, "-") == 0;
    download->path = is_stdout ? strdup(output) : choose_path(output, target, is_fleet);
    if (!download->path)
        return error_no_memory(error);

    /* A device, a pipe or a link must not be replaced. */
    struct stat status;
    if (is_stdout)
        download->descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    else if (lstat(download->path, &status) == 0 && !S_ISREG(status.st_mode))
        download->descriptor = open(download->path, O_WRONLY | O_CREAT | O_CLOEXEC, RECORDING_MODE);
    else
        return open_partial(download, error);
    return download->descriptor < 0 ? fail(download, -errno, error) : 0;
}

int download_write(struct download *download, const void *data, size_t size, struct error *error)
{
    const int result = io_write_all(download->descriptor, data, size);
    return result < 0 ? fail(download, result, error) : 0;
}

/* Through a link, a file is overwritten, and may have been longer. */
static int cut_rest(int descriptor)
{
    struct stat status;
    if (fstat(descriptor, &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    return ftruncate(descriptor, lseek(descriptor, 0, SEEK_CUR));
}

int download_finish(struct download *download, struct error *error)
{
    if (!download->path)
        return lseek(download->descriptor, 0, SEEK_SET) < 0 ? fail(download, -errno, error) : 0;
    if (cut_rest(download->descriptor) < 0 || close(take_descriptor(&download->descriptor)) < 0 ||
        (download->partial && rename(download->partial, download->path) < 0))
        return fail(download, -errno, error);
    free(TAKE_POINTER(download->partial));
    return 0;
}

void download_release(struct download *download)
{
    close_descriptor(&download->descriptor);
    if (download->partial)
        unlink(download->partial);
    free(TAKE_POINTER(download->partial));
    free(TAKE_POINTER(download->path));
}
