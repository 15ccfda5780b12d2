/*
 * Takes exactly FAULTS page faults in a chosen piece of code, for each command in its arguments or
 * else on its input. It answers each with its pid and an address. -DMARK=NAME names its function.
 *
 *   touch       in its own function        time, clock   in the vDSO
 *   load=PATH   in that library's          jit           in code that it made
 *   map=NAME    names that code in its perf map          user=UID   becomes that user
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define FAULTS 20
#ifndef MARK
#define MARK mark
#endif

typedef void toucher(char *page);

__attribute__((noinline)) static void MARK(char *page)
{
    *(volatile char *)page = 1;
}

toucher *exported = MARK;

#ifdef __aarch64__
static const unsigned store_and_return[] = {0x3900001f, 0xd65f03c0};
#else
static const unsigned char store_and_return[] = {0xc6, 0x07, 0x01, 0xc3};
#endif

static void ask_time(char *page)
{
    time((time_t *)page);
}

static void ask_clock(char *page)
{
    clock_gettime(CLOCK_MONOTONIC_COARSE, (struct timespec *)page);
}

/* As a JIT does that never has memory both writable and executable. */
static toucher *generated_in_memfd(void)
{
    const int file = (int)syscall(SYS_memfd_create, "jit", 0);
    if (write(file, store_and_return, sizeof store_and_return) < 0)
        abort();
    return (toucher *)mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
}

static toucher *generated(void)
{
    static char *code;
    if (!code) {
        code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, store_and_return, sizeof store_and_return);
        mprotect(code, 4096, PROT_READ | PROT_EXEC);
        __builtin___clear_cache(code, code + sizeof store_and_return);
    }
    return (toucher *)code;
}

static toucher *loaded(const char *path)
{
    static void *library;
    if (library)
        dlclose(library);
    if (!(library = dlopen(path, RTLD_NOW)))
        abort();
    return *(toucher **)dlsym(library, "exported");
}

static void write_map(const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx %s\n", (unsigned long)generated(), sizeof store_and_return, name);
    fclose(map);
}

/* The faults are at fixed addresses, by which a test finds them. */
static void obey(const char *command)
{
    toucher *touch = NULL;
    if (strcmp(command, "touch") == 0)
        touch = MARK;
    else if (strcmp(command, "time") == 0)
        touch = ask_time;
    else if (strcmp(command, "clock") == 0)
        touch = ask_clock;
    else if (strcmp(command, "jit") == 0)
        touch = generated();
    else if (strcmp(command, "memfd") == 0)
        touch = generated_in_memfd();
    else if (strncmp(command, "load=", 5) == 0)
        touch = loaded(command + 5);
    else if (strncmp(command, "map=", 4) == 0)
        write_map(command + 4);
    else if (strncmp(command, "user=", 5) == 0 && setuid(atoi(command + 5)) != 0)
        abort();
    for (long i = 0; touch && i < FAULTS; i++)
        touch(mmap((char *)0x50000000 + i * 0x10000, 4096, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    printf("%d %p\n", getpid(), (void *)touch);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    char line[4096];
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
    while (argc == 1 && fgets(line, sizeof line, stdin) && strcmp(line, "exit\n") != 0)
        obey(strtok(line, "\n"));
    return 0;
}
