#include "client/read/inputs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "client/cli/text.h"
#include "client/read/file_walk.h"
#include "lib/base/cleanup.h"
#include "lib/format/recording.h"

#define MAX_PROBLEMS 20 /* that are named, for each file */

static bool has_suffix(const char *text, const char *suffix)
{
    const size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

static int add_file(struct inputs *inputs, const char *path, const char *name, struct error *error)
{
    struct input_file file = {.path = strdup(path),
                              .is_open = has_suffix(path, RECORDING_OPEN_SUFFIX)};
    file.name = name ? name : file.path;
    if (file.path && ARRAY_PUSH(&inputs->files, file))
        return 0;
    free(file.path);
    return error_no_memory(error);
}

static int add_if_recording(void *context, const char *path, bool was_named, int problem,
                            struct error *error)
{
    struct inputs *inputs = context;
    if (problem) {
        text_warn("%s: cannot read it: %s", path, strerror(-problem));
        inputs->invocation->is_incomplete = true;
        return 0;
    }
    if (was_named || has_suffix(path, RECORDING_SUFFIX) || has_suffix(path, RECORDING_OPEN_SUFFIX))
        return add_file(inputs, path, NULL, error);
    return 0;
}

static int fetch(struct inputs *inputs, struct error *error)
{
    int result = daemons_fetch(inputs->invocation, &inputs->fetched, error);
    ARRAY_FOR_EACH(fetched, &inputs->fetched.recordings)
        if (result >= 0)
            result = add_file(inputs, fetched->path, fetched->name, error);
    return result;
}

int inputs_find(struct inputs *inputs, struct error *error)
{
    const struct invocation *invocation = inputs->invocation;
    if (invocation->arguments.count == 0)
        return fetch(inputs, error);
    ARRAY_FOR_EACH(path, &invocation->arguments) {
        const int result =
            file_walk(strcmp(*path, "-") ? *path : "/dev/stdin", add_if_recording, inputs, error);
        if (result < 0)
            return result;
    }
    if (inputs->files.count > 0)
        return 0;
    return error_set(error, -ENOENT, "%s holds no recordings: their names end in " RECORDING_SUFFIX,
                     invocation->arguments.items[0]);
}

void inputs_release(struct inputs *inputs)
{
    if (inputs->current)
        close(inputs->descriptor);
    ARRAY_FOR_EACH(file, &inputs->files) {
        ARRAY_FOR_EACH(problem, &file->problems)
            free(*problem);
        ARRAY_FREE(&file->problems);
        free(file->path);
    }
    ARRAY_FREE(&inputs->files);
    fetched_release(&inputs->fetched);
}

/* Follows the rename with which a daemon finishes a file. */
static int open_file(const struct input_file *file)
{
    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK;
    const int descriptor = open(file->path, flags);
    if (descriptor >= 0 || errno != ENOENT || !file->is_open)
        return descriptor;
    char finished[PATH_MAX];
    snprintf(finished, sizeof finished, "%.*s", (int)(strrchr(file->path, '.') - file->path),
             file->path);
    return open(finished, flags);
}

int inputs_open(struct inputs *inputs, struct input_file *file)
{
    if (inputs->current == file)
        return inputs->descriptor;
    CLEANUP(close_descriptor) int descriptor = open_file(file);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) < 0)
        return -errno;
    if (file->inode && file->inode != status.st_ino)
        return -ESTALE;
    file->inode = status.st_ino;
    if (inputs->current)
        close(inputs->descriptor);
    inputs->current = file;
    return inputs->descriptor = take_descriptor(&descriptor);
}

int inputs_complain(struct inputs *inputs, struct input_file *file, const char *format, ...)
{
    inputs->invocation->is_incomplete = true;
    if (file->problems.count > MAX_PROBLEMS)
        return 0;
    char text[sizeof(struct error)] = "it has more damage, which is not listed";
    va_list arguments;
    va_start(arguments, format);
    if (file->problems.count < MAX_PROBLEMS)
        vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ARRAY_FOR_EACH(problem, &file->problems)
        if (strcmp(*problem, text) == 0)
            return 0; /* an earlier pass met it */

    text_warn("%s: %s", file->name, text);
    char *copy = strdup(text);
    if (copy && ARRAY_PUSH(&file->problems, copy))
        return 0;
    free(copy);
    return -ENOMEM;
}
