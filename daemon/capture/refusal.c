/* Words the kernel's refusals to open an event. */
#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>

#include "daemon/capture/host.h"

static int explain_permission(struct error *error, int code,
                              const struct perf_event_attr *attributes,
                              const struct event_target *target)
{
    const long paranoid = host_setting("perf_event_paranoid", 2);
    const char *what = "recording";
    long needed = 2;
    if (attributes->type == PERF_TYPE_TRACEPOINT) {
        what = "a tracepoint";
        needed = -1;
    } else if (target->kind == TARGET_CPU || target->kind == TARGET_CGROUP) {
        what = "recording the whole system or a cgroup";
        needed = 0;
    } else if (!attributes->exclude_kernel) {
        what = "recording the kernel";
        needed = 1;
    }

    if (geteuid() != 0 && paranoid > needed)
        return error_set(error, code,
                         "permission denied: kernel.perf_event_paranoid is %ld, which does not "
                         "allow %s; run as root, grant %s, or run "
                         "'sysctl kernel.perf_event_paranoid=%ld'",
                         paranoid, what, paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON", needed);
    if (geteuid() != 0 && target->kind >= TARGET_THREAD && target->id != 0)
        return error_set(error, code,
                         "permission denied: process %d may not be traced by this user; run as "
                         "its owner or as root, or grant CAP_PERFMON",
                         target->id);
    return error_set(error, code,
                     "permission denied (kernel.perf_event_paranoid is %ld): grant CAP_PERFMON, or "
                     "CAP_SYS_ADMIN for uprobes and levels above 2, and allow perf_event_open in "
                     "any seccomp filter or security module",
                     paranoid);
}

static int explain_invalid(struct error *error, int code, const struct perf_event_attr *attributes)
{
    if (attributes->type == PERF_TYPE_BREAKPOINT)
        return error_set(error, code,
                         "this CPU has no such breakpoint; align the address to the length, and "
                         "try the access rw or w");
    if (attributes->precise_ip)
        return error_set(error, code,
                         "this host cannot sample it that precisely; use fewer 'p' modifiers");
    if (code == -EOPNOTSUPP && attributes->sample_period)
        return error_set(error, code,
                         "this host can count it but not sample it; make it a 'counter', or "
                         "sample cpu-clock");
    return error_set(error, code,
                     "the kernel does not support it with these terms, modifiers, group or scope; "
                     "try it alone and without them");
}

static int explain(struct error *error, int code, const struct perf_event_attr *attributes,
                   const struct event_target *target)
{
    const bool is_hardware = attributes->type == PERF_TYPE_HARDWARE ||
                             attributes->type == PERF_TYPE_HW_CACHE ||
                             attributes->type == PERF_TYPE_RAW;
    switch (-code) {
    case EACCES:
    case EPERM:
        return explain_permission(error, code, attributes, target);
    case ENOENT:
    case ENODEV:
    case ENXIO:
        return error_set(error, code, "%s; 'perftape events' lists what it can record",
                         is_hardware ? "this host has no such hardware counter (virtual machines "
                                       "often have none)"
                                     : "this host does not support it");
    case EINVAL:
    case EOPNOTSUPP:
        return explain_invalid(error, code, attributes);
    case EMFILE:
        return error_set(error, code,
                         "the limit of %" PRIu64 " open files is too low; raise it with "
                         "'ulimit -n' or LimitNOFILE=",
                         host_limit(RLIMIT_NOFILE));
    case EOVERFLOW:
        return error_set(error, code,
                         "max-stack is above kernel.perf_event_max_stack, which is %ld; lower the "
                         "one or raise the other",
                         host_setting("perf_event_max_stack", PERF_MAX_STACK_DEPTH));
    case ENOSPC:
        return error_set(error, code, "all the CPU's breakpoints are in use; ask for fewer");
    case EBUSY:
        return error_set(error, code, "another program has its PMU to itself; stop that one first");
    case E2BIG:
        return error_set(error, code, "its group is too large; the limit is %d events",
                         KERNEL_GROUP_MAX_EVENTS);
    case ESRCH:
        return error_set(error, code, "process %d has ended", target->id);
    case ENOSYS:
        return error_set(error, code,
                         "this kernel or sandbox has no perf events; use a kernel with "
                         "CONFIG_PERF_EVENTS, and allow perf_event_open");
    default:
        return error_set_errno(error, code, "perf_event_open failed");
    }
}

int kernel_event_explain(struct error *error, int code, const char *name,
                         const struct perf_event_attr *attributes,
                         const struct event_target *target)
{
    explain(error, code, attributes, target);
    return error_prefix(error, code, "cannot open %s", name);
}

bool kernel_event_is_missing(int code)
{
    return code == -ENOENT || code == -ENODEV || code == -ENXIO || code == -EOPNOTSUPP ||
           code == -EINVAL;
}
