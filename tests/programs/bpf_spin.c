/*
 * bpf_spin NAME loads a BPF program, and runs it. After each it says so and awaits input.
 * bpf_spin borrow PID runs the one that PID has loaded. bpf_spin classic runs a socket filter of
 * the old kind, which the kernel compiles and gives no name.
 */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH 2000

static int run_classic(void)
{
    static struct sock_filter code[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        code[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 3);
    code[LENGTH - 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog filter = {LENGTH / 2, code + LENGTH / 2};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) < 0 ||
        setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0)
        return perror("cannot attach a filter"), 1;
    for (int i = 0; i < 100000; i++)
        send(ends[1], "x", 1, 0);
    return 0;
}

int main(int argc, char **argv)
{
    if (strcmp(argv[1], "classic") == 0)
        return run_classic();
    static struct bpf_insn code[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[0].code = code[LENGTH - 2].code = BPF_ALU64 | BPF_MOV | BPF_K;
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    static union bpf_attr load, run;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (unsigned long)code;
    load.insn_cnt = LENGTH;
    load.license = (unsigned long)"GPL";
    strncpy(load.prog_name, argv[argc - 1], sizeof load.prog_name - 1);
    const long program =
        argc > 2 ? syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, atoi(argv[2]), 0), 3, 0)
                 : syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0)
        return perror("cannot load BPF"), 1;
    puts("loaded");
    fflush(stdout);
    getchar();

    static char packet[64];
    run.test.prog_fd = program;
    run.test.data_in = (unsigned long)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 1000;
    for (int i = 0; i < 150; i++)
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run) < 0)
            return perror("cannot run BPF"), 1;
    puts("ran");
    fflush(stdout);
    getchar();
    return 0;
}
