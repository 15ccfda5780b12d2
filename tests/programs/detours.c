/*
 * Spends its CPU time, in milliseconds, in work > leaf, reached from main by the way that the
 * second argument names. Each way is hard to unwind in its own manner. Some are for x86-64 alone.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))

static long milliseconds;
static volatile unsigned long sink;
static const char *volatile text = "";

/* Most of its time goes in a PLT stub, the C library and the vDSO. */
KEEP static void leaf(void)
{
    struct timespec now;
    for (int i = 0; i < 20; i++)
        sink += strlen(text);
    clock_gettime(CLOCK_MONOTONIC, &now);
}

static void (*volatile step)(void) = leaf;

KEEP static void *work(void *unused)
{
    for (long round = 0; round < milliseconds || clock() < milliseconds * (CLOCKS_PER_SEC / 1000);
         round++)
        for (int i = 0; i < 500; i++)
            step();
    return unused;
}

KEEP static void handler(int signal)
{
    work(NULL);
    sink += signal;
}

/* The signal comes at the function's very first instruction. */
void faults_at_once(void);
#if defined(__x86_64__)
__asm__(".text; .type faults_at_once, @function; faults_at_once: .cfi_startproc; ud2; "
        ".cfi_endproc; .size faults_at_once, . - faults_at_once");
#else
__asm__(".text; .type faults_at_once, @function; faults_at_once: .cfi_startproc; udf 0; "
        ".cfi_endproc; .size faults_at_once, . - faults_at_once");
#endif

KEEP static void last_handler(int signal)
{
    work(NULL);
    _Exit(signal == 0);
}

KEEP static void on_fault(void)
{
    signal(SIGILL, last_handler);
    faults_at_once();
}

static volatile sig_atomic_t is_handled;

KEEP static void alarm_handler(int signal)
{
    work(NULL);
    is_handled = signal;
}

KEEP static void on_alternate_stack(void)
{
    static char stack[65536];
    timer_t timer;
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = alarm_handler, .sa_flags = SA_ONSTACK},
              NULL);
    timer_create(CLOCK_THREAD_CPUTIME_ID, NULL, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, NULL);
    while (!is_handled)
        continue;
}

KEEP static void deep(int levels)
{
    volatile char ballast[16384];
    ballast[0] = 1;
    if (levels > 1)
        deep(levels - 1);
    else
        work(NULL);
    sink += ballast[0];
}

#if defined(__x86_64__)
/* It has no table, and uses the frame pointer as any other register. */
void assembly(void (*function)(void));
__asm__(".text; .type assembly, @function; assembly: push %rbp; push %rbx; sub $40, %rsp; "
        "mov $30, %ebp; 1: dec %ebp; jnz 1b; call *%rdi; add $40, %rsp; pop %rbx; pop %rbp; ret; "
        ".size assembly, . - assembly");

static void (*volatile detour)(void (*function)(void));

KEEP static void through_detour(void)
{
    detour(leaf);
    sink++;
}

KEEP static void generate(const char *code, size_t size, const char *path)
{
    const int file = path ? open(path, O_RDWR | O_CREAT, 0600) : -1;
    if (path && write(file, code, size) < 0)
        abort();
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | (path ? 0 : MAP_ANONYMOUS), file, 0);
    detour = (void (*)(void (*)(void)))memcpy(page, code, size);
}

static void choose_detour(const char *way)
{
    if (strcmp(way, "assembly") == 0)
        detour = assembly;
    else if (strstr(way, "jit")) /* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
        generate("\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8, strchr(way, '/'));
    else if (strcmp(way, "trampoline") == 0) /* sub $8, %rsp; call *%rdi; add $8, %rsp; ret */
        generate("\x48\x83\xec\x08\xff\xd7\x48\x83\xc4\x08\xc3", 11, NULL);
    if (detour)
        step = through_detour;
}
#else
#define choose_detour(way)
#endif

int main(int argc, char **argv)
{
    const char *way = argc > 2 ? argv[2] : "";
    milliseconds = atol(argv[1]);
    pthread_t thread;
    signal(SIGUSR1, handler);
    choose_detour(way);
    if (strcmp(way, "handler") == 0)
        raise(SIGUSR1);
    else if (strcmp(way, "fault") == 0)
        on_fault();
    else if (strcmp(way, "alternate") == 0)
        on_alternate_stack();
    else if (strcmp(way, "thread") == 0 && pthread_create(&thread, NULL, work, NULL) == 0)
        pthread_join(thread, NULL);
    else if (strcmp(way, "deep") == 0)
        deep(4);
    else
        work(NULL);
    return sink == 1;
}
