#include "daemon/symbols/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "lib/base/array.h"
#include "lib/base/cleanup.h"
#include "lib/base/quantity.h"

#define MAX_DATA GIB

/* Sanitizers reserve terabytes. This is null without one. */
extern void __sanitizer_set_report_path(const char *path) __attribute__((weak));

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static const int allowed_calls[] = {
    SCMP_SYS(read),  SCMP_SYS(pread64),    SCMP_SYS(lseek),         SCMP_SYS(close),
    SCMP_SYS(fstat), SCMP_SYS(recvmsg),    SCMP_SYS(sendmsg),       SCMP_SYS(ppoll),
    SCMP_SYS(brk),   SCMP_SYS(munmap),     SCMP_SYS(mremap),        SCMP_SYS(madvise),
    SCMP_SYS(futex), SCMP_SYS(sysinfo),    SCMP_SYS(clock_gettime), SCMP_SYS(restart_syscall),
    SCMP_SYS(exit),  SCMP_SYS(exit_group), SCMP_SYS(rt_sigreturn),
};

/* Calls that are allowed if an argument has these bits. */
static const struct {
    int call;
    struct scmp_arg_cmp argument;
} restricted_calls[] = {
    {SCMP_SYS(mmap), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
    {SCMP_SYS(fcntl), {1, SCMP_CMP_MASKED_EQ, UINT32_MAX, F_GETFD}},
    {SCMP_SYS(newfstatat), {3, SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, AT_EMPTY_PATH}},
    {SCMP_SYS(write), {0, SCMP_CMP_MASKED_EQ, UINT32_MAX, STDERR_FILENO}},
};

static int filter_system_calls(void)
{
    CLEANUP(seccomp_release_pointer) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int result = filter ? 0 : -ENOMEM;
    for (size_t i = 0; result == 0 && i < COUNT_OF(allowed_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed_calls[i], 0);
    for (size_t i = 0; result == 0 && i < COUNT_OF(restricted_calls); i++)
        result = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, restricted_calls[i].call, 1,
                                        &restricted_calls[i].argument);
    return result < 0 ? result : seccomp_load(filter); /* it sets no_new_privs */
}

static int lower_limit(int resource, rlim_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
    return setrlimit(resource, &limit);
}

int sandbox_enter(void)
{
    /* Only a sanitizer's report is worth letting out. */
    if (!__sanitizer_set_report_path) {
        close(STDERR_FILENO);
        if (lower_limit(RLIMIT_DATA, MAX_DATA) < 0)
            return -errno;
    }
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    /* Stack dumps must not reach a core file. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || lower_limit(RLIMIT_CORE, 0) < 0 ||
        syscall(SYS_capset, &header, none) < 0)
        return -errno;
    return filter_system_calls();
}
