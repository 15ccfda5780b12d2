#include "client/cli/output.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "client/cli/command.h"
#include "lib/base/cleanup.h"
#include "lib/base/io.h"
#include "lib/format/recording.h"

#define MAGIC_SIZE 8
#define STORED_FILE_PATTERN                                                                        \
    "*/[0-9]*-[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]T[0-9]*Z*" RECORDING_SUFFIX

bool output_is_stdout(const char *name)
{
    return name && (strcmp(name, "-") == 0 || strcmp(name, "/dev/stdout") == 0);
}

/* Names count as well as contents, since a recording may be damaged, or not ours to read. */
static int check_replaceable(const char *path, const char *name, enum output_kind kind,
                             struct error *error)
{
    char start[MAGIC_SIZE] = "";
    CLEANUP(close_descriptor) int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file >= 0)
        (void)io_read_at(file, start, sizeof start, 0);
    const char *what = NULL;
    if (fnmatch("*" RECORDING_OPEN_SUFFIX, path, 0) == 0 ||
        fnmatch(STORED_FILE_PATTERN, path, 0) == 0)
        what = "an input or another of a daemon's recordings";
    else if (kind == OUTPUT_RECORDING)
        what =
            memcmp(start, "PERFILE2", MAGIC_SIZE) != 0 && memcmp(start, "2ELIFREP", MAGIC_SIZE) != 0
                ? NULL
                : "a perf.data";
    else if (memcmp(start, RECORDING_MAGIC, MAGIC_SIZE) == 0 ||
             fnmatch("*" RECORDING_SUFFIX, path, 0) == 0)
        what = "an input or another recording";
    return what ? error_set(error, ERROR_USAGE, "%s is %s, and would be lost: give -o another name",
                            name, what)
                : 0;
}

static void name_partial(const struct output *output, char path[PATH_MAX])
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", output->final_path);
    snprintf(path, PATH_MAX, "%s/.partial-XXXXXX", dirname(copy));
}

/* While a partial file has a name, no signal may end the program. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    return before;
}

static void restore_signals(const sigset_t *before)
{
    sigprocmask(SIG_SETMASK, before, NULL);
}

static int open_unnamed(struct output *output, mode_t mode)
{
    CLEANUP(restore_signals) __attribute__((unused)) const sigset_t signals = block_signals();
    char path[PATH_MAX];
    name_partial(output, path);
    CLEANUP(close_descriptor) int file = open(dirname(path), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 && errno == EOPNOTSUPP) { /* as on NFS */
        name_partial(output, path);
        if ((file = mkostemp(path, O_CLOEXEC)) >= 0)
            unlink(path);
    }
    if (file < 0 || !(output->file = fdopen(file, "w")))
        return -errno;
    (void)fchmod(take_descriptor(&file), mode); /* some file systems have no modes */
    return 0;
}

int output_open(struct output *output, const char *name, enum output_kind kind, struct error *error)
{
    *output = (struct output){.name = name};
    struct stat status;
    if (output_is_stdout(name)) {
        *output = (struct output){.file = stdout, .name = "standard output"};
        const bool holds_data = fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode);
        return holds_data ? check_replaceable("/proc/self/fd/1", output->name, kind, error) : 0;
    }
    const bool exists = stat(name, &status) == 0;
    if (exists && !S_ISREG(status.st_mode))
        output->file = fopen(name, "we");
    else if (exists) /* replace what a symbolic link leads to, not the link */
        output->final_path = realpath(name, NULL);
    else if (errno == ENOENT && *name)
        output->final_path = strdup(name);
    if (!output->final_path)
        return output->file ? 0 : error_set_errno(error, -errno, "cannot write %s", name);

    int result = exists ? check_replaceable(output->final_path, name, kind, error) : 0;
    if (result < 0)
        return result;
    const mode_t mask = umask(0), mode = kind == OUTPUT_PUBLIC ? 0644 : 0640;
    umask(mask);
    result = open_unnamed(output, exists ? status.st_mode & ACCESSPERMS : mode & ~mask);
    return result < 0 ? error_set_errno(error, result, "cannot write %s", name) : 0;
}

/* A file that once had a name cannot be linked again. */
static int copy_file(int from, const char *path)
{
    struct stat status;
    CLEANUP(close_descriptor) int copy = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy < 0 || fstat(from, &status) < 0)
        return -errno;
    (void)fchmod(copy, status.st_mode & ACCESSPERMS);
    ssize_t sent = 1;
    for (off_t offset = 0; sent > 0;)
        sent = sendfile(copy, from, &offset, INT_MAX / 2);
    return sent < 0 || close(take_descriptor(&copy)) < 0 ? -errno : 0;
}

/* A link cannot replace a file, so it takes a spare name first. */
static int put_in_place(const struct output *output, int file)
{
    CLEANUP(restore_signals) __attribute__((unused)) const sigset_t signals = block_signals();
    char partial[PATH_MAX], self[32];
    name_partial(output, partial);
    snprintf(self, sizeof self, "/proc/self/fd/%d", file);
    CLEANUP(close_descriptor) int spare = mkostemp(partial, O_CLOEXEC);
    if (spare < 0)
        return -errno;
    close_descriptor(&spare);
    unlink(partial);
    const bool is_linked = linkat(AT_FDCWD, self, AT_FDCWD, partial, AT_SYMLINK_FOLLOW) == 0;
    int result = is_linked ? 0 : copy_file(file, partial);
    if (result == 0 && rename(partial, output->final_path) < 0)
        result = -errno;
    if (result < 0)
        unlink(partial);
    return result;
}

int output_commit(struct output *output, struct error *error)
{
    FILE *file = TAKE_POINTER(output->file);
    int result = fflush(file) != 0 ? -errno : ferror(file) ? -EIO : 0;
    if (result == 0 && output->final_path)
        result = put_in_place(output, fileno(file));
    if (file != stdout && fclose(file) != 0 && result == 0)
        result = -errno;
    return result < 0 ? error_set_errno(error, result, "cannot write %s", output->name) : 0;
}

void output_release(struct output *output)
{
    if (output->file && output->file != stdout)
        fclose(output->file);
    free(output->final_path);
    *output = (struct output){0};
}
