#include "daemon/symbols/source_budget.h"

#include <malloc.h>

#include "lib/base/clock.h"
#include "lib/base/quantity.h"
#include "lib/symbols/symbol_search.h"

#define MAX_UNPACKED (128 * MIB) /* of one file's compressed DWARF */
#define MAX_WEIGHT_OF_ONE (256 * MIB)
#define MAX_WEIGHT_OF_OTHERS (48 * MIB)
#define JOB_TIME SECOND /* of CPU; unwinding waits meanwhile */
#define BURST_TIME (10 * SECOND)
#define WALL_FOR_EACH_CPU 200 /* which makes 0.5% of one CPU in the long run */

static uint64_t heap_size(void)
{
    const struct mallinfo2 heap = mallinfo2();
    return (uint64_t)heap.uordblks + heap.hblkhd;
}

static void open_sources(struct file_cache *cache, struct cached_file *file)
{
    struct cached_sources *sources = &file->sources;
    const bool is_separate = file->debug && elf_file_has_dwarf(file->debug);
    /* Opened anew, since only closing a file frees what libdw has unpacked. */
    if (is_separate || elf_file_has_dwarf(file->elf))
        elf_file_open(is_separate ? file->debug_descriptor : file->descriptor, &sources->dwarf,
                      NULL);
    if (sources->dwarf)
        sources->shared = file_cache_ask_for_shared(cache, sources->dwarf);
    const bool fits =
        source_lines_unpacked_size(sources->dwarf) + source_lines_unpacked_size(sources->shared) <=
        MAX_UNPACKED;
    sources->lines = source_lines_new(file->elf, fits ? sources->dwarf : NULL, sources->shared);
}

/* Closes the DWARF that was used longest ago, until the rest fits. */
static void make_room(struct file_cache *cache, struct cached_file *current)
{
    if (current->sources.weight > MAX_WEIGHT_OF_ONE)
        file_cache_close_sources(current);
    for (;;) {
        uint64_t weight = 0;
        struct cached_file *oldest = NULL;
        for (struct cached_file *file = cache->files; file < cache->files + FILE_CACHE_SIZE;
             file++) {
            if (file == current || file->sources.weight == 0)
                continue;
            weight += file->sources.weight;
            if (!oldest || file->used < oldest->used)
                oldest = file;
        }
        if (!oldest || weight <= MAX_WEIGHT_OF_OTHERS)
            return;
        file_cache_close_sources(oldest);
        malloc_trim(0);
    }
}

void source_budget_answer(struct file_cache *cache, struct cached_file *file,
                          const struct symbol_job *job, struct buffer *reply)
{
    const uint64_t now = clock_now();
    if (cache->sources_paid_at > now + BURST_TIME * WALL_FOR_EACH_CPU)
        return;
    const uint64_t began = clock_read(CLOCK_THREAD_CPUTIME_ID), heap_before = heap_size();
    const size_t reply_before = reply->capacity;
    if (!file->sources.lines)
        open_sources(cache, file);
    if (file->sources.lines)
        symbol_search_sources(file->sources.lines, job->offsets.items, job->offsets.count,
                              began + JOB_TIME, reply);
    file->sources.weight +=
        time_subtract(heap_size(), heap_before + reply->capacity - reply_before);
    make_room(cache, file);
    cache->sources_paid_at = MAX(cache->sources_paid_at, now) +
                             (clock_read(CLOCK_THREAD_CPUTIME_ID) - began) * WALL_FOR_EACH_CPU;
}
