/*
 * A client asks a server in another process, over and over, and one answer is 600 ms late: the
 * server computes for 250 ms and then sleeps. Prints the client's wall and CPU time in each of its
 * functions, and the times of the late request.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa)) static
#define MILLISECOND UINT64_C(1000000)
#define ROUNDS 300
#define LATE_ROUND 200

struct times {
    uint64_t wall;
    uint64_t cpu;
};

static int requests[2], answers[2];

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 * MILLISECOND + (uint64_t)now.tv_nsec;
}

static inline __attribute__((always_inline)) void compute(uint64_t duration)
{
    const uint64_t until = read_clock(CLOCK_THREAD_CPUTIME_ID) + duration;
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < until)
        for (volatile int i = 0; i < 20000; i++) {
        }
}

FUNCTION void compact(void)
{
    compute(250 * MILLISECOND);
}

FUNCTION void back_off(void)
{
    usleep(350000);
}

FUNCTION void serve(void)
{
    char byte;
    for (int round = 0; read(requests[0], &byte, 1) == 1; round++) {
        if (round == LATE_ROUND) {
            compact();
            back_off();
        }
        if (write(answers[1], &byte, 1) != 1)
            return;
    }
}

FUNCTION void prepare(void)
{
    compute(MILLISECOND);
}

FUNCTION void ask(void)
{
    char byte = 0;
    if (write(requests[1], &byte, 1) != 1 || read(answers[0], &byte, 1) != 1)
        exit(1);
}

FUNCTION void rest(void)
{
    usleep(2000);
}

/* `walls` gets the times of its start and end. */
static void measure(void (*function)(void), struct times *sum, uint64_t walls[2])
{
    walls[0] = read_clock(CLOCK_REALTIME);
    const uint64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    function();
    sum->cpu += read_clock(CLOCK_THREAD_CPUTIME_ID) - cpu;
    walls[1] = read_clock(CLOCK_REALTIME);
    sum->wall += walls[1] - walls[0];
}

int main(void)
{
    const pid_t server = pipe(requests) < 0 || pipe(answers) < 0 ? -1 : fork();
    prctl(PR_SET_NAME, server == 0 ? "server" : "client");
    if (server == 0) {
        close(requests[1]);
        serve();
    }
    if (server <= 0)
        return server < 0;

    static void (*const functions[])(void) = {prepare, ask, rest};
    static const char *const names[] = {"prepare", "ask", "rest"};
    struct times sums[3] = {0};
    uint64_t walls[2], late[2];
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < 3; i++)
            measure(functions[i], &sums[i],
                    round == LATE_ROUND && functions[i] == ask ? late : walls);
    printf("{\"client\":%d,\"server\":%d,\"rounds\":%d,\"late\":[%ju,%ju]", getpid(), server,
           ROUNDS, (uintmax_t)late[0], (uintmax_t)late[1]);
    for (int i = 0; i < 3; i++)
        printf(",\"%s\":{\"wall\":%ju,\"cpu\":%ju}", names[i], (uintmax_t)sums[i].wall,
               (uintmax_t)sums[i].cpu);
    puts("}");
    close(requests[1]);
    return wait(NULL) != server;
}
