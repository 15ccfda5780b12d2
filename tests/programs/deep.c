/*
 * Spends some milliseconds of CPU time, partly in the kernel, below a recursion.
 *
 *   deep DEPTH MILLISECONDS
 */
#include <stdlib.h>
#include <time.h>

__attribute__((noinline)) long descend(long depth, long milliseconds) // NOLINT(misc-no-recursion)
{
    if (depth > 0)
        return descend(depth - 1, milliseconds) + 1;
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        for (volatile int i = 0; i < 100000; i++)
            continue;
    return 0;
}

int main(int count, char **arguments)
{
    return count < 3 || descend(atol(arguments[1]), atol(arguments[2])) < 0;
}
