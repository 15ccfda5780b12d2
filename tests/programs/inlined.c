/* Spends its time in a function that is inlined twice over, for as many rounds as it is told. */
#include <stdlib.h>

static inline __attribute__((always_inline)) unsigned innermost(unsigned value)
{
    for (int i = 0; i < 1000; i++)
        value = value * 31 + (value >> 3);
    return value;
}

static inline __attribute__((always_inline)) unsigned middle(unsigned value)
{
    return innermost(value) ^ 5;
}

static __attribute__((noinline)) unsigned real(unsigned value)
{
    return middle(value) + 1;
}

int main(int argc, char **argv)
{
    volatile unsigned value = 1;
    for (int round = argc > 1 ? atoi(argv[1]) : 0; round > 0; round--)
        value = real(value);
    return 0;
}
