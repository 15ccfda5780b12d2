#include "lib/unwind/stack_dumps.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "lib/base/cleanup.h"
#include "lib/base/clock.h"
#include "lib/base/cursor.h"

#define CHUNK_SIZE (256U << 10)
#define MAX_CHUNKS 384U
/* Chunks that have not been needed for this long give their memory back. */
#define KEEP_WARM_FOR (10 * SECOND)

#define END_SLOTS 8192U
#define END_PLACE_BITS 24
#define END_PLACE_MASK ((UINT64_C(1) << END_PLACE_BITS) - 1)

struct stack_pool {
    const struct machine *machine;
    int descriptor;
    uint8_t *data;
    size_t size;
    /* By thread: the low bits of its outermost return address, over those of where that lies. */
    atomic_uint_least64_t ends[END_SLOTS];

    pthread_mutex_t lock; /* of the rest */
    /* A stack, so that the chunk which is taken is likely to be in the CPU's cache. */
    uint32_t free[MAX_CHUNKS];
    size_t free_count;
    size_t cold_count;  /* those at the bottom, which take no memory */
    size_t fewest_free; /* since `cooled` */
    uint64_t cooled;
};

DEFINE_CLEANUP(struct stack_pool *, stack_pool_free)

int stack_pool_new(const struct machine *machine, struct stack_pool **result)
{
    CLEANUP(stack_pool_free_pointer) struct stack_pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return -ENOMEM;
    pool->machine = machine;
    pthread_mutex_init(&pool->lock, NULL);
    pool->descriptor = memfd_create("stacks", MFD_CLOEXEC);
    struct rlimit largest_file;
    if (pool->descriptor < 0 || getrlimit(RLIMIT_FSIZE, &largest_file) < 0)
        return -errno;
    const size_t count = (size_t)MIN(largest_file.rlim_cur / CHUNK_SIZE, MAX_CHUNKS);
    const size_t size = count * CHUNK_SIZE;
    if (ftruncate(pool->descriptor, (off_t)size) < 0)
        return -errno;
    void *data = mmap(NULL, MAX(size, 1U), PROT_READ | PROT_WRITE, MAP_SHARED, pool->descriptor, 0);
    if (data == MAP_FAILED)
        return -errno;
    pool->data = data;
    pool->size = size;
    if (madvise(data, size, MADV_DONTDUMP) < 0)
        return -errno;
    for (size_t i = 0; i < count; i++)
        pool->free[i] = (uint32_t)(count - 1 - i) * CHUNK_SIZE;
    pool->free_count = pool->cold_count = pool->fewest_free = count;
    *result = TAKE_POINTER(pool);
    return 0;
}

void stack_pool_free(struct stack_pool *pool)
{
    if (!pool)
        return;
    if (pool->data)
        munmap(pool->data, MAX(pool->size, 1U));
    close_descriptor(&pool->descriptor);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

struct bytes stack_pool_bytes(const struct stack_pool *pool)
{
    return (struct bytes){pool->data, pool->size};
}

int stack_pool_descriptor(const struct stack_pool *pool)
{
    return pool->descriptor;
}

struct bytes stack_pool_map(int descriptor)
{
    struct stat status;
    const size_t size = fstat(descriptor, &status) < 0 ? 0 : (size_t)status.st_size;
    const void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
    return data == MAP_FAILED ? (struct bytes){0} : (struct bytes){data, size};
}

static bool take_chunk(struct stack_dumps *dumps, struct stack_pool *pool)
{
    if (!ARRAY_RESERVE(&dumps->chunks, 1))
        return false;
    pthread_mutex_lock(&pool->lock);
    const bool has_one = pool->free_count > 0;
    if (has_one) {
        dumps->chunks.items[dumps->chunks.count++] = pool->free[--pool->free_count];
        dumps->pool = pool;
        dumps->left = CHUNK_SIZE;
        pool->cold_count = MIN(pool->cold_count, pool->free_count);
        pool->fewest_free = MIN(pool->fewest_free, pool->free_count);
    }
    pthread_mutex_unlock(&pool->lock);
    return has_one;
}

static uint64_t stack_pointer(const struct stack_pool *pool, const struct stack_copy *copy)
{
    struct cursor registers = cursor_over_native(copy->registers.data, copy->registers.size);
    cursor_take(&registers, sizeof(uint64_t) * pool->machine->in_sample[pool->machine->sp]);
    return cursor_u64(&registers);
}

/* What `ends` would hold, if the stack ended after `size` bytes. 0 if the copy has no such word. */
static uint64_t describe_end(const struct stack_pool *pool, const struct stack_copy *copy,
                             uint64_t size)
{
    struct cursor stack = cursor_over(copy->stack.data, copy->stack.size);
    cursor_take(&stack, size - sizeof(uint64_t));
    const uint64_t word = cursor_u64(&stack);
    const uint64_t place = (stack_pointer(pool, copy) + size) & END_PLACE_MASK;
    return stack.failed ? 0 : word << END_PLACE_BITS | place;
}

void stack_dumps_note_end(const struct stack_dumps *dumps, const struct stack_dump *dump,
                          uint32_t size)
{
    struct stack_pool *pool = dumps->pool;
    struct stack_copy copy;
    if (stack_dump_find(dump, stack_pool_bytes(pool), &copy))
        atomic_store_explicit(&pool->ends[(uint32_t)dump->tid % END_SLOTS],
                              describe_end(pool, &copy, size), memory_order_relaxed);
}

/* The same return address in the same place shows that the stack still ends there. */
static size_t size_worth_copying(struct stack_pool *pool, int32_t tid,
                                 const struct stack_copy *copy)
{
    const uint64_t end =
        atomic_load_explicit(&pool->ends[(uint32_t)tid % END_SLOTS], memory_order_relaxed);
    const uint64_t size = (end - stack_pointer(pool, copy)) & END_PLACE_MASK;
    return end != 0 && describe_end(pool, copy, size) == end ? (size_t)size : copy->stack.size;
}

static uint8_t *put(uint8_t *place, const void *data, size_t size)
{
    return size > 0 ? mempcpy(place, data, size) : place;
}

bool stack_dumps_add(struct stack_dumps *dumps, struct stack_pool *pool, struct stack_dump dump,
                     const struct stack_copy *copy)
{
    const size_t chain_size = copy->chain.depth * sizeof(uint64_t);
    const size_t stack_size = size_worth_copying(pool, dump.tid, copy);
    const size_t size =
        roundup(copy->registers.size + chain_size + stack_size + copy->taken.size, 8);
    if (size == 0 || size > CHUNK_SIZE || !ARRAY_RESERVE(&dumps->list, 1) ||
        (size > dumps->left && !take_chunk(dumps, pool)))
        return false;
    dump.offset = dumps->chunks.items[dumps->chunks.count - 1] + CHUNK_SIZE - dumps->left;
    dump.register_count = (uint16_t)(copy->registers.size / sizeof(uint64_t));
    dump.chain_depth = (uint16_t)copy->chain.depth;
    dump.stack_size = (uint32_t)stack_size;
    dump.taken_size = (uint32_t)copy->taken.size;
    uint8_t *place = put(pool->data + dump.offset, copy->registers.data, copy->registers.size);
    place = put(put(place, copy->chain.frames, chain_size), copy->stack.data, stack_size);
    put(place, copy->taken.data, copy->taken.size);
    dumps->left -= (uint32_t)size;
    return ARRAY_PUSH(&dumps->list, dump);
}

size_t stack_dumps_weight(const struct stack_dumps *dumps)
{
    return dumps->chunks.count * CHUNK_SIZE;
}

static void cool(struct stack_pool *pool)
{
    const uint64_t now = clock_now();
    if (now < pool->cooled + KEEP_WARM_FOR)
        return;
    while (pool->cold_count < pool->fewest_free &&
           madvise(pool->data + pool->free[pool->cold_count], CHUNK_SIZE, MADV_REMOVE) == 0)
        pool->cold_count++;
    pool->fewest_free = pool->free_count;
    pool->cooled = now;
}

void stack_dumps_release(struct stack_dumps *dumps)
{
    struct stack_pool *pool = dumps->pool;
    if (pool) {
        pthread_mutex_lock(&pool->lock);
        ARRAY_FOR_EACH(chunk, &dumps->chunks)
            pool->free[pool->free_count++] = *chunk;
        cool(pool);
        pthread_mutex_unlock(&pool->lock);
    }
    ARRAY_FREE(&dumps->list);
    ARRAY_FREE(&dumps->chunks);
    *dumps = (struct stack_dumps){0};
}

bool stack_dump_find(const struct stack_dump *dump, struct bytes pool, struct stack_copy *copy)
{
    struct cursor in = cursor_over(pool.data, pool.size);
    cursor_take(&in, dump->offset);
    const size_t register_size = dump->register_count * sizeof(uint64_t);
    copy->registers = (struct bytes){cursor_take(&in, register_size), register_size};
    copy->chain = (struct stack){
        (const void *)cursor_take(&in, dump->chain_depth * sizeof(uint64_t)), dump->chain_depth};
    copy->stack = (struct bytes){cursor_take(&in, dump->stack_size), dump->stack_size};
    copy->taken = (struct bytes){cursor_take(&in, dump->taken_size), dump->taken_size};
    return !in.failed;
}
