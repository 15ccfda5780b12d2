/*
 * Preloaded, it gives the host hardware events, which are cpu-clock underneath, with the refusals
 * of the machine that $PMU names. $PMU_LOG, if set, gets a line for each that opens: its precision.
 *
 *   amd      precise events go to IBS (forward_event_to_ibs), which takes no exclusions
 *   apple    m1_pmu_set_event_filter demands exclude_guest
 *   hybrid   CPU $PMU_LACKING has no cache-misses
 *   uncore   type 4242 counts whole CPUs, without exclusions or samples
 *   debian   kernel.perf_event_paranoid=3 refuses everything
 *   seccomp  a filter refuses everything
 *   stuck    enabling fails while the file $PMU_STUCK exists
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UNCORE_TYPE 4242

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static int is(const char *machine)
{
    return strcmp(variable("PMU"), machine) == 0;
}

static int refusal(const struct perf_event_attr *asked, int pid, int cpu)
{
    const int excludes = asked->exclude_user || asked->exclude_kernel || asked->exclude_hv ||
                         asked->exclude_idle || asked->exclude_guest || asked->exclude_host;
    if (is("amd") && asked->precise_ip > 2)
        return EOPNOTSUPP;
    if (is("amd") && asked->precise_ip)
        return asked->config != PERF_COUNT_HW_CPU_CYCLES ? ENOENT : excludes ? EINVAL : 0;
    if (is("apple") && !asked->exclude_guest)
        return EOPNOTSUPP;
    if (is("hybrid") && asked->config == PERF_COUNT_HW_CACHE_MISSES &&
        (cpu < 0 || cpu == atoi(variable("PMU_LACKING"))))
        return ENOENT;
    return asked->type == UNCORE_TYPE && (excludes || pid != -1 || asked->sample_period) ? EINVAL
                                                                                         : 0;
}

static void log_precision(const struct perf_event_attr *asked)
{
    FILE *log = fopen(variable("PMU_LOG"), "ae");
    if (log) {
        fprintf(log, "%d\n", asked->precise_ip);
        fclose(log);
    }
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved
long syscall(long number, ...)
{
    long given[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        given[i] = va_arg(arguments, long);
    va_end(arguments);

    struct perf_event_attr clock;
    const struct perf_event_attr *asked = (const void *)given[0];
    if (number == SYS_perf_event_open && (is("debian") || is("seccomp"))) {
        errno = is("debian") ? EACCES : EPERM;
        return -1;
    }
    if (number == SYS_perf_event_open &&
        (asked->type == PERF_TYPE_HARDWARE || asked->type == UNCORE_TYPE)) {
        if ((errno = refusal(asked, (int)given[1], (int)given[2])))
            return -1;
        log_precision(asked);
        clock = *asked;
        clock.type = PERF_TYPE_SOFTWARE;
        clock.config = PERF_COUNT_SW_CPU_CLOCK;
        clock.precise_ip = 0;
        given[0] = (long)&clock;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

int ioctl(int descriptor, unsigned long request, ...)
{
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (is("stuck") && request == PERF_EVENT_IOC_ENABLE &&
        access(variable("PMU_STUCK"), F_OK) == 0) {
        errno = EIO;
        return -1;
    }
    return (int)syscall(SYS_ioctl, descriptor, request, argument);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
