/*
 * Talks to the daemon at ./socket, and between its requests makes numbered system calls, whose
 * times it prints. It is much cheaper than a shell that runs perftape.
 *
 *   conversation DESCRIPTOR PATIENCE_SECONDS STEP...
 *
 *   COUNT      calls lseek on the descriptor, with offsets that count up: "made BEFORE AFTER"
 *   {JSON}     sends a Varlink call: "answer REPLY", "refused" or "unanswered". A recording that
 *              follows the reply is saved as ./transfer
 *   FROM>TO    renames a file
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((noinline)) void make_calls(long descriptor, long count)
{
    static long number;
    for (long i = 0; i < count; i++) {
        const long long before = now();
        syscall(SYS_lseek, descriptor, number++, SEEK_SET);
        printf("made %lld %lld\n", before, now());
    }
    syscall(SYS_getppid); /* for events that are costly to record */
}

static void save_transfer(FILE *from)
{
    FILE *to = fopen("transfer", "w");
    char data[4096];
    for (size_t size; (size = fread(data, 1, sizeof data, from)) > 0;)
        fwrite(data, 1, size, to);
    fclose(to);
}

/* False if the daemon neither answered nor hung up in time. */
static bool ask(const char *call, long patience)
{
    const struct sockaddr_un address = {AF_UNIX, "socket"};
    const int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    setsockopt(daemon, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){patience, 0},
               sizeof(struct timeval));
    FILE *replies = fdopen(daemon, "r");
    char *reply = NULL;
    size_t capacity = 0;
    ssize_t size = 0;
    errno = 0;
    if (connect(daemon, &address, sizeof address) == 0 &&
        send(daemon, call, strlen(call) + 1, MSG_NOSIGNAL) > 0)
        size = getdelim(&reply, &capacity, '\0', replies);
    const bool is_answered = size > 0 && reply[size - 1] == '\0';
    const bool is_late = !is_answered && errno == EAGAIN;
    if (is_answered)
        printf("answer %s\n", reply);
    else
        puts(is_late ? "unanswered" : "refused");
    if (is_answered && strstr(call, "\"upgrade\"") && !strstr(reply, "\"error\""))
        save_transfer(replies);
    free(reply);
    fclose(replies);
    return !is_late;
}

int main(int count, char **arguments)
{
    bool is_listening = true;
    for (int i = 3; i < count; i++) {
        char *step = arguments[i], *target = strchr(step, '>');
        if (step[0] == '{') {
            is_listening = is_listening && ask(step, atol(arguments[2]));
        } else if (target) {
            *target = '\0';
            rename(step, target + 1);
        } else {
            make_calls(atol(arguments[1]), atol(step));
        }
    }
    return 0;
}
