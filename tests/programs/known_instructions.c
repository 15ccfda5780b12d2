/* Runs loops of known length on arm64, and then the first again on another CPU if there is one. */
#include <sched.h>

#define TURNS 10000000L

__attribute__((noinline)) void two_a_turn(long turns)
{
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
}

__attribute__((noinline)) void six_a_turn(long turns)
{
    __asm__ volatile("1: nop; nop; nop; nop; subs %0, %0, 1; b.ne 1b" : "+r"(turns) : : "cc");
}

static void move_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

int main(void)
{
    move_to(0);
    two_a_turn(TURNS);
    six_a_turn(TURNS);
    move_to(1);
    two_a_turn(TURNS);
    return 0;
}
