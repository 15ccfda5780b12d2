/*
 * Makes the calls that support/marks.py counts: lseek on a descriptor that nobody has.
 *
 *   numbered DESCRIPTOR FIRST COUNT [noisy]
 *
 * Offsets count up from FIRST. Noisy ones are random instead, and so do not compress.
 */
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    if (count < 4)
        return 2;
    const long descriptor = atol(arguments[1]), first = atol(arguments[2]);
    uint64_t noise = first + 1;
    for (long i = 0, calls = atol(arguments[3]); i < calls; i++) {
        noise = noise * 6364136223846793005 + 1442695040888963407;
        if (count > 4)
            syscall(SYS_lseek, descriptor, noise, noise >> 17 ^ noise << 9);
        else
            syscall(SYS_lseek, descriptor, first + i, SEEK_SET);
    }
    return 0;
}
