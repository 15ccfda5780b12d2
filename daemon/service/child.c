#include "daemon/service/child.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/log.h"
#include "lib/base/cleanup.h"

enum {
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
};

static _Noreturn void run_when_told(int gate, char **command)
{
    char go;
    if (read(gate, &go, 1) != 1)
        _exit(EXIT_FAILURE);
    execvp(command[0], command);
    const bool is_missing = errno == ENOENT;
    log_error("cannot run %s: %s", command[0], is_missing ? "command not found" : strerror(errno));
    _exit(is_missing ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE);
}

int child_fork(struct child *child, char **command, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set_errno(error, -errno, "cannot start %s", command[0]);
    CLEANUP(close_descriptor) int ours = ends[0];
    CLEANUP(close_descriptor) int theirs = ends[1];

    const pid_t pid = fork();
    if (pid < 0)
        return error_set_errno(error, -errno, "cannot start %s", command[0]);
    if (pid == 0) {
        close(ours);
        run_when_told(theirs, command);
    }
    *child = (struct child){.pid = pid, .gate = take_descriptor(&ours), .is_held = true};
    return 0;
}

int child_let_run(struct child *child, struct error *error)
{
    if (send(child->gate, "", 1, MSG_NOSIGNAL) != 1)
        return error_set_errno(error, -errno, "cannot start the command");
    close(child->gate);
    child->is_held = false;
    return 0;
}

bool child_reap(struct child *child)
{
    int status;
    if (child->pid == 0 || waitpid(child->pid, &status, WNOHANG) != child->pid)
        return false;
    child->pid = 0;
    child->status = WIFEXITED(status) ? WEXITSTATUS(status) : CHILD_SIGNALLED + WTERMSIG(status);
    return true;
}

void child_release(struct child *child)
{
    if (child->is_held) {
        close(child->gate);
        waitpid(child->pid, NULL, 0);
    }
    *child = (struct child){0};
}
