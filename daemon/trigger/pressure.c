#include "daemon/trigger/pressure.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/epoll.h>
#include <sys/vfs.h>

#include "daemon/log.h"
#include "daemon/loop.h"
#include "lib/base/cleanup.h"

#define TOTAL_KEY "total="
#define RETRY_INTERVAL (2 * SECOND)

struct pressure {
    const struct pressure_config *config;
    int file;
    uint64_t stalled_when_armed;
    int poller; /* libevent cannot wait for POLLPRI, but it can for an epoll descriptor that does */
    struct event *readable;
    struct event *retry;
    void (*on_stall)(void *context);
    void *context;
};

static const char *remedy(int code)
{
    if (code == -EINVAL)
        return "; without CAP_SYS_RESOURCE, the window must be a multiple of 2s";
    if (code == -EROFS || code == -EACCES)
        return "; the daemon must be able to write it: see docs/triggers.md";
    return code == -ENOENT || code == -EOPNOTSUPP ? "; the kernel needs CONFIG_PSI and psi=1" : "";
}

/* All the time of the watched kind of stall so far; TIME_NEVER if it cannot be read. */
static uint64_t read_stalled(const struct pressure *pressure)
{
    char text[256] = "";
    if (pread(pressure->file, text, sizeof text - 1, 0) < 0)
        return TIME_NEVER;
    const char *line = strstr(text, pressure->config->is_full ? "full" : "some");
    const char *total = line ? strstr(line, TOTAL_KEY) : NULL;
    return total ? strtoull(total + strlen(TOTAL_KEY), NULL, 10) * MICROSECOND : TIME_NEVER;
}

/* The kernel can charge a new threshold with the stalls from before it was set. */
static bool has_stalled_enough(const struct pressure *pressure)
{
    return pressure->stalled_when_armed == TIME_NEVER ||
           read_stalled(pressure) >= pressure->stalled_when_armed + pressure->config->stall;
}

static int arm(struct pressure *pressure, struct error *error)
{
    const struct pressure_config *config = pressure->config;
    char threshold[64];
    const int length = snprintf(threshold, sizeof threshold, "%s %" PRIu64 " %" PRIu64,
                                config->is_full ? "full" : "some", config->stall / MICROSECOND,
                                config->window / MICROSECOND);

    CLEANUP(close_descriptor) int file = open(config->path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    struct statfs system;
    if (file >= 0 && fstatfs(file, &system) == 0 && system.f_type != PROC_SUPER_MAGIC &&
        system.f_type != CGROUP2_SUPER_MAGIC)
        return error_set(error, -EINVAL, "%s is not one of the kernel's pressure files",
                         config->path);
    if (file < 0 || write(file, threshold, (size_t)length + 1) < 0 ||
        epoll_ctl(pressure->poller, EPOLL_CTL_ADD, file,
                  &(struct epoll_event){.events = EPOLLPRI}) < 0) {
        const int code = -errno;
        return error_set(error, code, "cannot set a threshold on %s: %s%s", config->path,
                         strerror(-code), remedy(code));
    }
    pressure->file = take_descriptor(&file);
    pressure->stalled_when_armed = read_stalled(pressure);
    return 0;
}

static int wait_for_cgroup(struct pressure *pressure, struct error *error)
{
    log_warning("%s does not exist: waiting for its cgroup", pressure->config->path);
    return loop_set_timer(pressure->retry, RETRY_INTERVAL) < 0 ? error_no_memory(error) : 0;
}

static void on_retry(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct pressure *pressure = context;
    if (arm(pressure, NULL) == 0)
        event_del(pressure->retry);
}

/* The kernel reports a stall to one poll only, and the main loop's has taken it. */
static void on_readable(evutil_socket_t poller, short what, void *context)
{
    (void)what;
    struct pressure *pressure = context;
    struct epoll_event state;
    if (epoll_wait(poller, &state, 1, 0) == 1 && (state.events & EPOLLERR)) {
        epoll_ctl(poller, EPOLL_CTL_DEL, pressure->file, NULL);
        close_descriptor(&pressure->file);
        wait_for_cgroup(pressure, NULL);
    } else if (has_stalled_enough(pressure)) {
        pressure->on_stall(pressure->context);
    }
}

static int start(struct pressure *pressure, struct event_base *base, struct error *error)
{
    if (pressure->poller < 0)
        return error_set_errno(error, -errno, "cannot watch %s", pressure->config->path);
    pressure->readable =
        event_new(base, pressure->poller, EV_READ | EV_PERSIST, on_readable, pressure);
    pressure->retry = event_new(base, -1, EV_PERSIST, on_retry, pressure);
    if (!pressure->readable || !pressure->retry || event_add(pressure->readable, NULL) < 0)
        return error_no_memory(error);

    const int result = arm(pressure, error);
    const bool is_of_cgroup = strncmp(pressure->config->path, "/proc/", strlen("/proc/")) != 0;
    return result == -ENOENT && is_of_cgroup ? wait_for_cgroup(pressure, error) : result;
}

int pressure_open(struct event_base *base, const struct pressure_config *config,
                  void (*on_stall)(void *context), void *context, struct pressure **pressure,
                  struct error *error)
{
    struct pressure *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory(error);
    *made = (struct pressure){.config = config,
                              .file = -1,
                              .poller = epoll_create1(EPOLL_CLOEXEC),
                              .on_stall = on_stall,
                              .context = context};
    const int result = start(made, base, error);
    if (result < 0) {
        pressure_close(made);
        return result;
    }
    *pressure = made;
    return 0;
}

void pressure_close(struct pressure *pressure)
{
    if (!pressure)
        return;
    loop_free_event(pressure->readable);
    loop_free_event(pressure->retry);
    close_descriptor(&pressure->file);
    close_descriptor(&pressure->poller);
    free(pressure);
}
