/* Burns 0.3 s of CPU time at the ends of deep stacks that are all different. */
#include <stdint.h>
#include <time.h>

#define FUNCTION __attribute__((noipa)) static

FUNCTION void turn_right(uint64_t path);

FUNCTION void turn_left(uint64_t path)
{
    if (path > 1)
        (path & 1 ? turn_right : turn_left)(path >> 1);
    for (volatile int i = 0; path == 1 && i < 20000; i++)
        continue;
}

FUNCTION void turn_right(uint64_t path)
{
    if (path > 1)
        (path & 1 ? turn_right : turn_left)(path >> 1);
}

int main(void)
{
    for (uint64_t path = 1; clock() < CLOCKS_PER_SEC * 3 / 10;) {
        path = path * UINT64_C(6364136223846793005) + 1442695040888963407;
        turn_left(path >> 4 | UINT64_C(1) << 60);
    }
    return 0;
}
