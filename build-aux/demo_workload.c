/* What the demo records: after a line on standard input, it indexes made-up pages for two seconds.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum {
    WORDS = 200000,
    TABLE_SIZE = 1 << 19,
    SECONDS = 2,
};

static uint64_t next_word(uint64_t word)
{
    return word * UINT64_C(6364136223846793005) + 1;
}

static void read_page(uint64_t *words, uint64_t seed)
{
    for (size_t i = 0; i < WORDS; i++)
        words[i] = (seed = next_word(seed)) >> 44 | 1;
}

static size_t find_slot(const uint64_t *table, uint64_t word)
{
    size_t slot = (size_t)(next_word(word) >> 40) % TABLE_SIZE;
    while (table[slot] && table[slot] != word)
        slot = (slot + 1) % TABLE_SIZE;
    return slot;
}

/* A new table each time, so that there are page faults to see. */
static size_t count_distinct(const uint64_t *words)
{
    const size_t size = TABLE_SIZE * sizeof(uint64_t);
    uint64_t *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED)
        exit(EXIT_FAILURE);
    size_t distinct = 0;
    for (size_t i = 0; i < WORDS; i++) {
        const size_t slot = find_slot(table, words[i]);
        distinct += table[slot] == 0;
        table[slot] = words[i];
    }
    munmap(table, size);
    return distinct;
}

static void sink(uint64_t *heap, size_t parent, size_t count)
{
    const uint64_t word = heap[parent];
    for (size_t child; (child = 2 * parent + 1) < count; parent = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] <= word)
            break;
        heap[parent] = heap[child];
    }
    heap[parent] = word;
}

static void rank_words(uint64_t *words)
{
    for (size_t i = WORDS / 2; i-- > 0;)
        sink(words, i, WORDS);
}

static size_t index_page(uint64_t seed)
{
    static uint64_t words[WORDS];
    read_page(words, seed);
    rank_words(words);
    return count_distinct(words);
}

int main(void)
{
    if (getchar() == EOF)
        return EXIT_FAILURE;
    size_t pages = 0, words = 0;
    while (clock() < SECONDS * CLOCKS_PER_SEC)
        words += index_page(pages++);
    printf("The workload indexed %zu words on %zu pages.\n", words, pages);
    return EXIT_SUCCESS;
}
