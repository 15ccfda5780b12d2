/* Words the kernel's refusals to open an event. */
#include <errno.h>
#include <inttypes.h>
#include <linux/hw_breakpoint.h>
#include <stdio.h>
#include <sys/resource.h>

#include "daemon/kernel/host.h"
#include "lib/base/buffer.h"

static bool may_trace(const struct event_target *target)
{
    char path[32], link[64];
    snprintf(path, sizeof path, "/proc/%d/ns/pid", target->id);
    return target->kind < TARGET_THREAD || target->id == 0 ||
           readlink(path, link, sizeof link) >= 0 || errno != EACCES;
}

static int explain_permission(struct error *error, int code,
                              const struct perf_event_attr *attributes,
                              const struct event_target *target)
{
    const long paranoid = host_setting("perf_event_paranoid", 2);
    const char *as_root = geteuid() == 0 ? "" : "run as root, or ";
    const char *capability = paranoid > 2 ? "CAP_SYS_ADMIN" : "CAP_PERFMON";
    const char *what = "recording";
    long needed = 2;
    if (attributes->sample_type & PERF_SAMPLE_RAW) {
        what = "a tracepoint";
        needed = -1;
    } else if (target->kind == TARGET_CPU || target->kind == TARGET_CGROUP) {
        what = "recording the whole system or a cgroup";
        needed = 0;
    } else if (!attributes->exclude_kernel) {
        what = "recording the kernel";
        needed = 1;
    }

    if (attributes->type == PERF_TYPE_BREAKPOINT && (long)attributes->bp_addr < 0)
        return error_set(error, code,
                         "permission denied: for a breakpoint in the kernel, %sgrant CAP_SYS_ADMIN",
                         as_root);
    if (code == -EACCES && !may_trace(target))
        return error_set(error, code,
                         "permission denied: process %d may not be traced by this user; %sgrant %s",
                         target->id, as_root, capability);
    /* The setting refuses with EACCES, and with EPERM only a tracepoint's fields. */
    if (paranoid > needed && (code == -EACCES || needed == -1))
        return error_set(error, code,
                         "permission denied: kernel.perf_event_paranoid is %ld, which does not "
                         "allow %s; %sgrant %s, or run 'sysctl kernel.perf_event_paranoid=%ld'",
                         paranoid, what, as_root, capability, needed);
    return error_set(error, code,
                     "permission denied by a seccomp filter, a security module or the kernel's "
                     "lockdown; allow perf_event_open there");
}

enum remedy {
    REMEDY_TWO_P,
    REMEDY_ONE_P,
    REMEDY_NO_P,
    REMEDY_NO_MODIFIERS,
    REMEDY_NO_CALL_GRAPH,
    REMEDY_READ_WRITE,
    REMEDY_SHORTEST,
    REMEDY_COUNT,
    REMEDY_SYSTEM,
    REMEDIES,
};

static const char *const remedy_texts[REMEDIES] = {
    [REMEDY_TWO_P] = "lower its precision to ':pp'",
    [REMEDY_ONE_P] = "lower its precision to ':p'",
    [REMEDY_NO_P] = "remove its 'p' modifiers",
    [REMEDY_NO_MODIFIERS] = "remove any of the modifiers u, k, h, I, G, H and D",
    [REMEDY_NO_CALL_GRAPH] = "remove 'call-graph'",
    [REMEDY_READ_WRITE] = "use the access 'rw'",
    [REMEDY_SHORTEST] = "use the length 1",
    [REMEDY_COUNT] = "make it a 'counter'",
    [REMEDY_SYSTEM] = "use 'scope = system'",
};

struct attempt {
    struct perf_event_attr attributes;
    struct event_target target;
};

/* False if the remedy would change nothing. */
static bool apply_remedy(struct attempt *attempt, enum remedy remedy)
{
    struct perf_event_attr *attributes = &attempt->attributes;
    const struct perf_event_attr before = *attributes;
    const bool is_watchpoint =
        attributes->type == PERF_TYPE_BREAKPOINT && attributes->bp_type != HW_BREAKPOINT_X;
    if (remedy <= REMEDY_NO_P && attributes->precise_ip > (int)(REMEDY_NO_P - remedy)) {
        attributes->precise_ip = (REMEDY_NO_P - remedy) & 3;
        attributes->exclude_guest &= remedy != REMEDY_NO_P;
    } else if (remedy == REMEDY_NO_MODIFIERS) {
        attributes->exclude_user = attributes->exclude_kernel = attributes->exclude_hv = 0;
        attributes->exclude_idle = attributes->exclude_host = attributes->pinned = 0;
        attributes->exclude_guest = attributes->precise_ip > 0;
    } else if (remedy == REMEDY_NO_CALL_GRAPH && attributes->sample_type & PERF_SAMPLE_CALLCHAIN) {
        attributes->sample_type &=
            ~(uint64_t)(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    } else if (remedy == REMEDY_READ_WRITE && is_watchpoint) {
        attributes->bp_type = HW_BREAKPOINT_RW;
    } else if (remedy == REMEDY_SHORTEST && is_watchpoint) {
        attributes->bp_len = 1;
    } else if (remedy == REMEDY_COUNT && attributes->sample_period) {
        attributes->sample_period = attributes->sample_type = attributes->read_format = 0;
        attributes->freq = 0;
        attributes->precise_ip = 0;
    } else if (remedy == REMEDY_SYSTEM && attempt->target.kind != TARGET_CPU) {
        attempt->target.kind = TARGET_CPU;
        return true;
    }
    return memcmp(&before, attributes, sizeof before) != 0;
}

/* `remedies` has a bit for each. */
static bool opens_with(struct attempt attempt, unsigned remedies)
{
    for (unsigned remedy = 0; remedy < REMEDIES; remedy++)
        if (remedies >> remedy & 1 && !apply_remedy(&attempt, remedy))
            return false;
    return kernel_event_try(&attempt.attributes, &attempt.target) == 0;
}

/* The fewest remedies with which the event opens, or -1. */
static int find_remedies(const struct attempt *refused)
{
    for (int count = 0; count <= 3; count++)
        for (unsigned remedies = 0; remedies < 1U << REMEDIES; remedies++)
            if (__builtin_popcount(remedies) == count && opens_with(*refused, remedies))
                return (int)remedies;
    return -1;
}

/* The kernel does not say what it objects to, so we find out by trying. */
static int explain_unsupported(struct error *error, int code,
                               const struct perf_event_attr *attributes,
                               const struct event_target *target)
{
    struct attempt attempt = {*attributes, *target};
    const int remedies = find_remedies(&attempt);
    if (remedies == 0)
        return error_set(error, code, "it does not open in this group; give it by itself");
    if (remedies > 0) {
        CLEANUP(buffer_free) struct buffer advice = {0};
        for (unsigned remedy = 0; remedy < REMEDIES; remedy++)
            if (remedies >> remedy & 1)
                buffer_printf(&advice, "%s%s", advice.size ? ", and " : "", remedy_texts[remedy]);
        return advice.failed ? error_no_memory(error)
                             : error_set(error, code, "this host does not support it so; %s",
                                         (const char *)advice.data);
    }

    /* Some PMUs cannot leave out the kernel, which is all that an unprivileged user may ask. */
    apply_remedy(&attempt, REMEDY_NO_MODIFIERS);
    if (code == -EINVAL && kernel_event_try(&attempt.attributes, target) == -EACCES) {
        explain_permission(error, -EACCES, &attempt.attributes, target);
        return code;
    }
    if (attributes->type == PERF_TYPE_BREAKPOINT)
        return error_set(error, code, "this CPU has no such breakpoint");
    const bool is_generic = attributes->type == PERF_TYPE_HARDWARE ||
                            attributes->type == PERF_TYPE_HW_CACHE ||
                            attributes->type == PERF_TYPE_RAW;
    return error_set(error, code, "%s; 'perftape events' lists what it can record",
                     is_generic ? "this host has no such hardware counter (virtual machines often "
                                  "have none)"
                                : "this host does not support it");
}

static int explain(struct error *error, int code, const struct perf_event_attr *attributes,
                   const struct event_target *target)
{
    if (kernel_event_is_missing(code))
        return explain_unsupported(error, code, attributes, target);
    switch (-code) {
    case EACCES:
    case EPERM:
        return explain_permission(error, code, attributes, target);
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
        return error_set(error, code, "its group is too large; split it");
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

bool kernel_event_is_elsewhere(int code, const struct perf_event_attr *attributes,
                               const struct event_target *target)
{
    /* ENODEV is for a CPU that is offline. */
    if (code == -ENODEV || !kernel_event_is_missing(code) ||
        kernel_event_try(attributes, target) == 0)
        return false;
    CLEANUP(cpu_list_release) cpu_list online = {0};
    struct event_target other = *target;
    bool opens = false;
    if (host_cpus("online", &online, NULL) == 0)
        for (size_t i = 0; i < online.count && !opens; i++) {
            other.cpu = online.items[i];
            opens = kernel_event_try(attributes, &other) == 0;
        }
    return opens;
}
