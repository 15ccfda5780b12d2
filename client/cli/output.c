#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"

static int open_partial(struct output *output, const struct stat *replaced, mode_t mode)
{
    /* Replace what a symbolic link leads to, not the link. */
    output->final_path = replaced ? realpath(output->name, NULL) : strdup(output->name);
    CLEANUP(free_pointer) char *partial = NULL;
    if (!output->final_path)
        return -errno;
    if (asprintf(&partial, "%s.partial-XXXXXX", output->final_path) < 0) {
        partial = NULL;
        return -ENOMEM;
    }
    CLEANUP(close_descriptor) int descriptor = mkostemp(partial, O_CLOEXEC);
    if (descriptor < 0)
        return -errno;
    output->partial_path = TAKE_POINTER(partial);
    const mode_t mask = umask(0);
    umask(mask);
    (void)fchmod(descriptor, replaced ? replaced->st_mode & ACCESSPERMS : mode & ~mask);
    if (!(output->file = fdopen(descriptor, "w")))
        return -errno;
    take_descriptor(&descriptor);
    return 0;
}

int output_open(struct output *output, const char *name, mode_t mode, struct error *error)
{
    *output = (struct output){.name = name};
    if (strcmp(name, "-") == 0 || strcmp(name, "/dev/stdout") == 0) {
        *output = (struct output){.file = stdout, .name = "standard output"};
        return 0;
    }
    struct stat status;
    const bool exists = stat(name, &status) == 0;
    int result = 0;
    if (!exists || S_ISREG(status.st_mode))
        result = open_partial(output, exists ? &status : NULL, mode);
    else if (!(output->file = fopen(name, "we")))
        result = -errno;
    return result < 0 ? error_set_errno(error, result, "cannot write %s", name) : 0;
}

int output_commit(struct output *output, struct error *error)
{
    FILE *file = TAKE_POINTER(output->file);
    int result = fflush(file) != 0 ? -errno : ferror(file) ? -EIO : 0;
    if (file != stdout && fclose(file) != 0 && result == 0)
        result = -errno;
    if (result == 0 && output->partial_path && rename(output->partial_path, output->final_path) < 0)
        result = -errno;
    if (result < 0)
        return error_set_errno(error, result, "cannot write %s", output->name);
    free(TAKE_POINTER(output->partial_path));
    return 0;
}

void output_release(struct output *output)
{
    if (output->file && output->file != stdout)
        fclose(output->file);
    if (output->partial_path)
        unlink(output->partial_path);
    free(output->partial_path);
    free(output->final_path);
    *output = (struct output){0};
}
