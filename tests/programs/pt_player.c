/*
 * Plays the part of Intel PT: pt_player [WORD]...
 *
 * It single-steps a workload in a forked child, whose code lies where its own does, and prints each
 * step as "ADDRESS KIND". Then it encodes those steps with libipt into the rings of pt_pmu.c, in
 * the packets that Intel's manual (volume 3, chapter 33) prescribes for user-only tracing.
 *
 *   compress  compress returns          overflow  lose some steps, which are printed as "lost"
 *   migrate   move between two CPUs     threads   play it in two threads, by turns
 *   repeat    play it many times        foreign   run some code that no file holds
 *   wait      play once for each line of input, and say "played" after it
 */
#include <fcntl.h>
#include <intel-pt.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#define MAX_STEPS 100000
#define SYNC_PERIOD 256 /* bytes */
#define TURN 700        /* steps */
#define LOST_STEPS 300

enum kind {
    PLAIN,
    TAKEN,
    NOT_TAKEN,
    JUMP,
    CALL,
    INDIRECT_JUMP,
    INDIRECT_CALL,
    RETURN,
    SYSCALL
};
static const char *const kind_names[] = {"plain", "jump", "plain",  "jump",   "call",
                                         "jump",  "call", "return", "syscall"};

static struct step {
    uint64_t address;
    uint64_t pushed;
    enum kind kind;
} steps[MAX_STEPS];
static size_t step_count, lost_from, lost_until;
static char **words;

static bool asked(const char *word)
{
    for (char **given = words; *given; given++)
        if (strcmp(*given, word) == 0)
            return true;
    return false;
}

__attribute__((noipa)) int fib(int n)
{
    const int result = n < 2 ? n : fib(n - 1) + fib(n - 2);
    __asm__ volatile("");
    return result;
}

__attribute__((noipa)) int jumper(int n)
{
    return fib(n + 1);
}

__attribute__((noipa)) int compare(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

__attribute__((noipa)) void workload(void (*foreign)(void))
{
    int numbers[] = {5, 3, 9, 1, 7, 2, 8};
    char text[64];
    if (foreign)
        foreign();
    qsort(numbers, 7, sizeof(int), compare);
    snprintf(text, sizeof text, "%d %x", jumper(9), getppid());
    __asm__ volatile("" ::"r"(text) : "memory");
}

/* From the opcode alone, so that the truth owes nothing to the decoder under test. */
static enum kind classify(const uint8_t *code, uint64_t address, uint64_t next)
{
    static const uint8_t legacy[] = {0xf2, 0xf3, 0x66, 0x2e, 0x3e};
    size_t prefixes = 0;
    while (prefixes < 14 &&
           (memchr(legacy, code[prefixes], sizeof legacy) || (code[prefixes] & 0xf0) == 0x40))
        prefixes++;
    code += prefixes;
    if ((code[0] & 0xf0) == 0x70 || code[0] == 0xe3)
        return next == address + prefixes + 2 ? NOT_TAKEN : TAKEN;
    if (code[0] == 0x0f && (code[1] & 0xf0) == 0x80)
        return next == address + prefixes + 6 ? NOT_TAKEN : TAKEN;
    if (code[0] == 0xff)
        return (code[1] & 0x38) == 0x10   ? INDIRECT_CALL
               : (code[1] & 0x38) == 0x20 ? INDIRECT_JUMP
                                          : PLAIN;
    if (code[0] == 0xe9 || code[0] == 0xeb)
        return JUMP;
    if (code[0] == 0x0f && code[1] == 0x05)
        return SYSCALL;
    return code[0] == 0xe8 ? CALL : code[0] == 0xc3 ? RETURN : PLAIN;
}

static void run_child(void)
{
    uint8_t *foreign = NULL;
    if (asked("foreign")) {
        foreign = mmap(NULL, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        foreign[0] = 0xc3;
    }
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    raise(SIGSTOP);
    workload((void (*)(void))foreign);
    _exit(0);
}

static struct user_regs_struct step_once(pid_t child)
{
    struct user_regs_struct registers;
    if (ptrace(PTRACE_SINGLESTEP, child, 0, 0) < 0 || waitpid(child, NULL, 0) < 0 ||
        ptrace(PTRACE_GETREGS, child, 0, &registers) < 0)
        abort();
    return registers;
}

/* From the first instruction of the workload to its return. One more step holds where that led. */
static void single_step(void)
{
    const pid_t child = fork();
    if (child == 0)
        run_child();
    waitpid(child, NULL, 0);
    struct user_regs_struct now;
    do
        now = step_once(child);
    while (now.rip != (uintptr_t)workload);
    for (const uint64_t frame = now.rsp; now.rsp <= frame && step_count + 1 < MAX_STEPS;) {
        const uint64_t address = now.rip;
        const long code[] = {ptrace(PTRACE_PEEKTEXT, child, address, 0),
                             ptrace(PTRACE_PEEKTEXT, child, address + 8, 0)};
        uint8_t bytes[sizeof code];
        memcpy(bytes, code, sizeof code);
        now = step_once(child);
        if (now.rip != address) /* a repeated string instruction stops for each byte */
            steps[step_count++] = (struct step){address, ptrace(PTRACE_PEEKDATA, child, now.rsp, 0),
                                                classify(bytes, address, now.rip)};
    }
    steps[step_count].address = now.rip;
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

/* The state of the CPU that is playing. */
static uint8_t *ring;
static size_t ring_size, since_sync, return_count;
static uint64_t last_address, returns[64];
static struct pt_packet branches = {.type = ppt_tnt_8};

static void write_packet(struct pt_packet packet)
{
    uint8_t bytes[32];
    struct pt_config config = {.size = sizeof config, .begin = bytes, .end = bytes + sizeof bytes};
    struct pt_encoder *encoder = pt_alloc_encoder(&config);
    const int size = pt_enc_next(encoder, &packet);
    pt_free_encoder(encoder);
    if (size < 0)
        abort();
    uint64_t *written = (uint64_t *)(ring + ring_size);
    for (int i = 0; i < size; i++)
        ring[(*written)++ % ring_size] = bytes[i];
    since_sync += size;
}

static void flush_branches(void)
{
    if (branches.payload.tnt.bit_size > 0)
        write_packet(branches);
    branches.payload.tnt = (struct pt_packet_tnt){0};
}

static void put_branch(bool is_taken)
{
    branches.payload.tnt.payload = branches.payload.tnt.payload << 1 | is_taken;
    if (++branches.payload.tnt.bit_size == 6)
        flush_branches();
}

static void put(struct pt_packet packet)
{
    flush_branches();
    write_packet(packet);
}

static void put_address(enum pt_packet_type type, uint64_t address)
{
    const uint64_t changed = address ^ last_address;
    const enum pt_ip_compression form = !address        ? pt_ipc_suppressed
                                        : changed >> 32 ? pt_ipc_sext_48
                                        : changed >> 16 ? pt_ipc_update_32
                                                        : pt_ipc_update_16;
    put((struct pt_packet){.type = type, .payload.ip = {form, address}});
    last_address = address ? address : last_address;
}

static void put_time(void)
{
    _mm_lfence();
    put((struct pt_packet){.type = ppt_tsc, .payload.tsc.tsc = __rdtsc()});
}

/* `address` is 0 while tracing is off. */
static void put_sync(uint64_t address)
{
    put((struct pt_packet){.type = ppt_psb});
    since_sync = return_count = last_address = 0;
    put_time();
    put((struct pt_packet){.type = ppt_mode, .payload.mode.bits.exec.csl = 1});
    if (address)
        put_address(ppt_fup, address);
    put((struct pt_packet){.type = ppt_psbend});
}

static void put_step(const struct step *step, bool compresses)
{
    if (step->kind == CALL || step->kind == INDIRECT_CALL)
        returns[return_count++ % 64] = step->pushed;
    if (step->kind == TAKEN || step->kind == NOT_TAKEN) {
        put_branch(step->kind == TAKEN);
    } else if (step->kind == RETURN && compresses && return_count > 0 &&
               returns[--return_count % 64] == step[1].address) {
        put_branch(true);
    } else if (step->kind == SYSCALL) {
        put_address(ppt_tip_pgd, 0);
        put_time();
        put_address(ppt_tip_pge, step[1].address);
    } else if (step->kind >= INDIRECT_JUMP) {
        put_address(ppt_tip, step[1].address);
    }
}

static void move_to(int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("PT_RINGS"), cpu);
    const int file = open(path, O_RDWR);
    struct stat status;
    if (sched_setaffinity(0, sizeof one, &one) < 0 || fstat(file, &status) < 0)
        abort();
    ring = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ring_size = status.st_size - 8;
    close(file);
}

/* From being scheduled in to an interrupt. The pauses stand for the kernel's own time. */
static void play_turn(int cpu, size_t from, size_t until)
{
    const bool compresses = asked("compress");
    move_to(cpu);
    for (const uint64_t start = __rdtsc(); __rdtsc() - start < 100000;)
        continue;
    put_sync(0);
    put_address(ppt_tip_pge, steps[from].address);
    for (size_t i = from; i < until; i++) {
        if (i == lost_from && lost_until) {
            put((struct pt_packet){.type = ppt_ovf});
            return_count = last_address = 0;
            i = lost_until;
            put_address(ppt_fup, steps[i].address);
        }
        put_step(&steps[i], compresses);
        if (since_sync > SYNC_PERIOD && steps[i].kind == RETURN && i + 1 != lost_from)
            put_sync(steps[i + 1].address);
    }
    put_address(ppt_fup, steps[until].address);
    put_address(ppt_tip_pgd, 0);
    for (const uint64_t start = __rdtsc(); __rdtsc() - start < 100000;)
        continue;
}

static sem_t turns[2];
static int cpus[2];

static void *play(void *player)
{
    const size_t me = (size_t)player;
    const size_t length = asked("migrate") || asked("threads") ? TURN : step_count;
    for (size_t from = 0; from < step_count; from += length) {
        sem_wait(&turns[me]);
        play_turn(cpus[asked("migrate") ? from / length % 2 : 0], from,
                  from + length < step_count ? from + length : step_count);
        sem_post(&turns[asked("threads") ? 1 - me : me]);
    }
    return NULL;
}

int main(__attribute__((unused)) int argc, char **argv)
{
    words = argv;
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0, found = 0; found < 2 && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[1] = cpus[found++] = cpu;
    if (asked("wait"))
        getchar();
    move_to(cpus[0]);
    single_step();
    if (asked("overflow")) {
        for (lost_from = step_count / 2; steps[lost_from - 1].kind != RETURN;)
            lost_from++;
        lost_until = lost_from + LOST_STEPS;
    }
    for (size_t i = 0; i < step_count; i++)
        printf("%#lx %s\n", steps[i].address,
               i >= lost_from && i < lost_until ? "lost" : kind_names[steps[i].kind]);

    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_t second;
    const bool has_second = asked("threads") && pthread_create(&second, NULL, play, (void *)1) == 0;
    do
        for (int i = 0; i < (asked("repeat") ? 40 : 1); i++)
            play(NULL);
    while (asked("wait") && puts("played") && fflush(stdout) == 0 && getchar() != EOF);
    if (has_second)
        pthread_join(second, NULL);
    return 0;
}
