#include "daemon/bpf/support.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/kernel/host.h"

#define KERNEL_BTF "/sys/kernel/btf/vmlinux"

/* A refused program brings pages of the verifier's reasoning, which only a developer can use. */
__attribute__((format(printf, 2, 0))) static int
print_if_asked(enum libbpf_print_level level, const char *format, va_list arguments)
{
    if (level == LIBBPF_DEBUG || !getenv("PERFTAPE_BPF_LOG"))
        return 0;
    return vfprintf(stderr, format, arguments);
}

/* Only the kernel knows what capabilities, seccomp and lockdown allow together. */
static int try_empty_program(void)
{
    const struct bpf_insn return_zero[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0},
        {.code = BPF_JMP | BPF_EXIT},
    };
    int program = bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "GPL", return_zero, 2, NULL);
    if (program < 0)
        return program;
    close(program);
    return 0;
}

int bpf_support_check(struct error *error)
{
    libbpf_set_print(print_if_asked);
    if (access(KERNEL_BTF, R_OK) < 0)
        return error_set(error, -ENOTSUP, "the kernel has no BTF (%s)", KERNEL_BTF);

    int result = try_empty_program();
    if (result == -EPERM || result == -EACCES)
        return error_set(error, result,
                         "the daemon may not load BPF programs, which needs CAP_BPF, CAP_PERFMON "
                         "and the bpf system call");
    if (result < 0)
        return error_set_errno(error, result, "the kernel loads no BPF programs");
    return 0;
}

uint32_t bpf_support_pid_namespace(void)
{
    struct stat status;
    if (host_in_initial_pid_namespace())
        return 0;
    return stat("/proc/self/ns/pid", &status) == 0 ? (uint32_t)status.st_ino : UINT32_MAX;
}
