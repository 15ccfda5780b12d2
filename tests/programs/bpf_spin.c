/* Loads a BPF program under the given name, and runs it. After each it says so and awaits input. */
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH 2000

int main(int argc, char **argv)
{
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
    const long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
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
