/*
 * What the demo records: a front end that sends queries to a search server, whose second thread
 * rebuilds the index once, and holds the index's lock while it does. The front end prints how long
 * its slowest query took, to compare with what perftape finds.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    WORDS = 200000,
    SECONDS = 4,
};

static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t words[WORDS];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void sink(size_t parent)
{
    const uint64_t word = words[parent];
    for (size_t child; (child = 2 * parent + 1) < WORDS; parent = child) {
        child += child + 1 < WORDS && words[child + 1] > words[child];
        if (words[child] <= word)
            break;
        words[parent] = words[child];
    }
    words[parent] = word;
}

static void rank_words(uint64_t seed)
{
    for (size_t i = 0; i < WORDS; i++)
        words[i] = seed = seed * UINT64_C(6364136223846793005) + 1;
    for (size_t i = WORDS / 2; i-- > 0;)
        sink(i);
}

static void rebuild_index(void)
{
    pthread_mutex_lock(&index_lock);
    uint64_t page = 0;
    for (const double until = now() + 1.2; now() < until;)
        rank_words(page++);
    pthread_mutex_unlock(&index_lock);
}

static void *maintain(void *unused)
{
    prctl(PR_SET_NAME, "indexer");
    usleep(1500000);
    rebuild_index();
    return unused;
}

static uint64_t look_up(uint64_t query)
{
    uint64_t matches = 0;
    pthread_mutex_lock(&index_lock);
    for (size_t i = 0; i < WORDS; i++)
        matches += words[i] % 1000 == query;
    pthread_mutex_unlock(&index_lock);
    return matches;
}

static int serve(int client)
{
    pthread_t indexer;
    prctl(PR_SET_NAME, "search");
    if (pthread_create(&indexer, NULL, maintain, NULL) != 0)
        return EXIT_FAILURE;
    for (uint64_t query; read(client, &query, sizeof query) == sizeof query;) {
        const uint64_t matches = look_up(query);
        if (write(client, &matches, sizeof matches) < 0)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

static double send_query(int server, uint64_t query)
{
    const double before = now();
    if (write(server, &query, sizeof query) < 0 || read(server, &query, sizeof query) <= 0)
        exit(EXIT_FAILURE);
    return now() - before;
}

int main(void)
{
    int ends[2];
    const pid_t server = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ? -1 : fork();
    if (server < 0)
        return EXIT_FAILURE;
    close(ends[server == 0]);
    if (server == 0)
        return serve(ends[0]);

    double slowest = 0;
    unsigned queries = 0;
    for (const double until = now() + SECONDS; now() < until; usleep(10000)) {
        const double took = send_query(ends[1], queries++);
        slowest = took > slowest ? took : slowest;
    }
    close(ends[1]);
    printf("The front end sent %u queries. The slowest took %.2f s.\n", queries, slowest);
    return wait(NULL) == server ? EXIT_SUCCESS : EXIT_FAILURE;
}
