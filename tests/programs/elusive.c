/*
 * Takes the page faults of puppet.c in code that is hard to reach. Its argument says how. It prints
 * its pid when it is ready, and faults once its input gives a line or ends.
 *
 *   moved       in its text, moved onto anonymous memory    orphan      after the main thread's
 * exit forked      in a child, in code that the parent made    file=PATH   in code made in that
 * file
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAULTS 20
#define PAGE 4096

typedef void toucher(char *page);

#define PAGE_ALIGNED __attribute__((aligned(PAGE), noinline, used, section(".text.alone")))

/* These two give the one between them a page of its own, in the middle of the text. */
PAGE_ALIGNED static int before(void)
{
    return 1;
}

PAGE_ALIGNED static void alone(char *page)
{
    *(volatile char *)page = 1;
}

PAGE_ALIGNED static int after(void)
{
    return 2;
}

static void *fault(void *touch)
{
    printf("%d\n", getpid());
    fflush(stdout);
    getchar();
    for (long i = 0; i < FAULTS; i++)
        ((toucher *)touch)(mmap((char *)0x50000000 + i * 0x10000, PAGE, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    puts("done");
    fflush(stdout);
    getchar();
    exit(0);
}

static void *copy_code(void *place, int flags, int file)
{
    static char code[PAGE];
    memcpy(code, alone, PAGE);
    char *copy = mmap(place, PAGE, PROT_READ | PROT_WRITE, flags, file, file < 0 ? 0 : PAGE);
    memcpy(copy, code, PAGE);
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(copy, copy + PAGE);
    return copy;
}

static void *announce(void *code)
{
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 40 generated\n", (unsigned long)code);
    fclose(map);
    symlink(path, "map");
    return code;
}

int main(int argc, char **argv)
{
    const char *how = argc > 1 ? argv[1] : "";
    pthread_t thread;
    if (strcmp(how, "moved") == 0)
        fault(copy_code(alone, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1));
    if (strcmp(how, "orphan") == 0 && pthread_create(&thread, NULL, fault, alone) == 0)
        pthread_exit(NULL);
    if (strcmp(how, "forked") == 0) {
        void *code = announce(copy_code(NULL, MAP_PRIVATE | MAP_ANONYMOUS, -1));
        if (fork() == 0)
            fault(code);
        return wait(NULL) < 0;
    }
    const int file = strncmp(how, "file=", 5) == 0 ? open(how + 5, O_RDWR | O_CREAT, 0600) : -1;
    if (file >= 0 && ftruncate(file, 2 * (off_t)PAGE) == 0)
        fault(announce(copy_code(NULL, MAP_SHARED, file)));
    return 1;
}
