#include "client/control/link.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "lib/base/buffer.h"
#include "lib/base/cleanup.h"
#include "lib/protocol/address.h"

#define MAX_SSH_WORDS 64
#define OUR_SSH_WORDS 12
#define OWN_PREFIX "perftape: "

static const char *connect_remedy(int code)
{
    switch (code) {
    case -ENOENT:
    case -ECONNREFUSED:
        return "; start perftaped, or name its socket with -s";
    case -EACCES:
        return "; run as root, or join the socket's group";
    case -EAGAIN:
        return "; the daemon is not accepting connections";
    default:
        return "";
    }
}

int link_connect(const char *path, struct error *error)
{
    struct sockaddr_un address;
    const int result = address_of_socket(path, &address, error);
    if (result < 0)
        return result;
    CLEANUP(close_descriptor)
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0)
        return take_descriptor(&descriptor);
    const int code = -errno;
    return error_set(error, code, "cannot reach the daemon at %s: %s%s", path, strerror(-code),
                     connect_remedy(code));
}

static const char *setting(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value && value[strspn(value, " ")] ? value : fallback;
}

static void put_remote_command(struct buffer *command, const struct target *target)
{
    buffer_printf(command, "%s bridge", setting("PERFTAPE_REMOTE_PROGRAM", "perftape"));
    if (!target->socket)
        return;
    buffer_printf(command, " -s '");
    for (const char *next = target->socket; *next; next++)
        buffer_printf(command, *next == '\'' ? "%c\\''" : "%c", *next);
    buffer_printf(command, "'");
}

/* Splits `ssh` in place. */
static bool make_words(const char *words[MAX_SSH_WORDS], char *ssh, const struct target *target,
                       bool is_batch, const char *remote_command)
{
    size_t count = 0;
    for (const char *word; (word = strsep(&ssh, " "));) {
        if (count == MAX_SSH_WORDS - OUR_SSH_WORDS)
            return false;
        if (*word)
            words[count++] = word;
    }
    words[count++] = "-xT";
    if (is_batch)
        words[count++] = "-oBatchMode=yes";
    if (target->port) {
        words[count++] = "-p";
        words[count++] = target->port;
    }
    words[count++] = "--";
    words[count++] = target->destination;
    words[count++] = remote_command;
    words[count] = NULL;
    return true;
}

/* Ctrl-C is for the client, which may still want an answer. ssh ends when the client does. */
static _Noreturn void become_ssh(const char **words, int stream, int complaints)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (dup2(stream, STDIN_FILENO) >= 0 && dup2(stream, STDOUT_FILENO) >= 0 &&
        dup2(complaints, STDERR_FILENO) >= 0)
        execvp(words[0], (char **)words);
    dprintf(complaints, "cannot run %s: %s\n", words[0], strerror(errno));
    _exit(EXIT_FAILURE);
}

static int start_ssh(struct link *link, const struct target *target, bool is_batch,
                     struct error *error)
{
    CLEANUP(free_pointer) char *ssh = strdup(setting("PERFTAPE_SSH", "ssh"));
    CLEANUP(buffer_free) struct buffer command = {0};
    put_remote_command(&command, target);
    if (!ssh || command.failed)
        return error_no_memory(error);
    const char *words[MAX_SSH_WORDS];
    if (!make_words(words, ssh, target, is_batch, (const char *)command.data))
        return error_set(error, -E2BIG, "PERFTAPE_SSH has too many words: use ssh's -F FILE");

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set_errno(error, -errno, "cannot start ssh");
    link->socket = ends[0];
    CLEANUP(close_descriptor) int theirs = ends[1];
    link->complaints = memfd_create("ssh", MFD_CLOEXEC);
    if (link->complaints < 0 || fcntl(link->socket, F_SETFL, O_NONBLOCK) < 0 ||
        (link->ssh = fork()) < 0)
        return error_set_errno(error, -errno, "cannot start ssh");
    if (link->ssh == 0)
        become_ssh(words, theirs, link->complaints);
    return 0;
}

int link_open(struct link *link, const struct target *target, bool is_batch, struct error *error)
{
    if (target->destination)
        return start_ssh(link, target, is_batch, error);
    const int socket = link_connect(target->socket, error);
    link->socket = MAX(socket, -1);
    return MIN(socket, 0);
}

void link_close(struct link *link)
{
    close_descriptor(&link->socket);
    close_descriptor(&link->complaints);
    if (link->ssh > 0 && kill(link->ssh, SIGTERM) == 0)
        TEMP_FAILURE_RETRY(waitpid(link->ssh, NULL, 0));
    link->ssh = 0;
}

int link_explain_end(const struct link *link, struct error *error)
{
    char tail[512];
    const off_t size = link->complaints < 0 ? 0 : lseek(link->complaints, 0, SEEK_CUR);
    ssize_t length = size <= 0 ? 0
                               : pread(link->complaints, tail, sizeof tail - 1,
                                       MAX(size - (off_t)sizeof tail + 1, 0));
    while (length > 0 && (tail[length - 1] == '\n' || tail[length - 1] == '\r'))
        length--;
    if (length <= 0)
        return error_set(error, -ECONNRESET, "the daemon closed the connection: see its log");

    tail[length] = 0;
    const char *newline = strrchr(tail, '\n');
    const char *line = newline ? newline + 1 : tail;
    if (strncmp(line, OWN_PREFIX, strlen(OWN_PREFIX)) == 0)
        line += strlen(OWN_PREFIX);
    return error_set(error, -ECONNRESET, "%s", line);
}
