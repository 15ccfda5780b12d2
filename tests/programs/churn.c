/*
 * Work that is hard to attribute. Its page faults that matter are in the range of puppet.c's.
 *
 *   forks N            N children that each take a name and one fault; prints "PID NAME"
 *   mappings N A B     maps the code in files A and B by turns, and runs every hundredth, and then
 *                      again in a child; prints "ADDRESS FILE"
 *   reuse N A B        runs "A touch" and "B touch" by turns, all under one pid
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *fresh_page(void)
{
    return mmap((char *)0x50000000, 4096, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

__attribute__((noinline)) static void child_work(char *page)
{
    *(volatile char *)page = 1;
}

static void fork_storm(int count)
{
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "child%d", i);
        const pid_t pid = fork();
        if (pid == 0) {
            prctl(PR_SET_NAME, name);
            child_work(fresh_page());
            _exit(0);
        }
        printf("%d %s\n", pid, name);
        if (i >= 8)
            wait(NULL);
    }
    while (wait(NULL) > 0)
        continue;
}

static void many_mappings(int count, char **paths)
{
    const int files[] = {open(paths[0], O_RDONLY), open(paths[1], O_RDONLY)};
    void **code = calloc(count, sizeof *code);
    for (int i = 0; i < count; i++)
        code[i] = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, files[i % 2], 0);
    for (int i = 0; i < count; i += 101)
        printf("%p %s\n", code[i], paths[i % 2]);
    fflush(stdout);
    const pid_t child = fork();
    for (int i = 0; i < count; i += 101)
        ((void (*)(char *))code[i])(fresh_page());
    if (child > 0)
        wait(NULL);
}

static void reuse_pid(int count, char **paths)
{
    pid_t pid = 0;
    for (int i = 0; i < count; i++) {
        struct clone_args arguments = {
            .exit_signal = SIGCHLD, .set_tid = pid ? (__u64)&pid : 0, .set_tid_size = pid != 0};
        const pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
        if (child == 0)
            _exit(execl(paths[i % 2], paths[i % 2], "touch", NULL));
        if (child < 0)
            exit(errno);
        waitpid(pid = child, NULL, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "forks") == 0)
        fork_storm(atoi(argv[2]));
    else if (argc == 5 && strcmp(argv[1], "mappings") == 0)
        many_mappings(atoi(argv[2]), argv + 3);
    else if (argc == 5 && strcmp(argv[1], "reuse") == 0)
        reuse_pid(atoi(argv[2]), argv + 3);
    else
        return 2;
    return 0;
}
